#include <limits.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "http/ceiling.h"
#include "store/retry.h"

#define START (100 * OL_SECOND)
#define NEW_CEILING                       \
    {                                     \
        .lock = PTHREAD_MUTEX_INITIALIZER \
    }

static void take_seats(ol_ceiling *ceiling, ol_seat *seats, size_t count)
{
    for (size_t i = 0; i < count; i++)
        assert_int_equal(ol_ceiling_enter(ceiling, &seats[i], false, START), 0);
}

static void be_silent(ol_ceiling *ceiling, ol_seat *seats, size_t count, bool is_unproven,
                      uint64_t now)
{
    ol_silence silence = {.since = START, .timeout = 30 * OL_SECOND, .is_unproven = is_unproven};
    for (size_t i = 0; i < count; i++)
        ol_ceiling_note_silence(ceiling, &seats[i], &silence, now);
}

static void stragglers_set_none(void **state)
{
    (void)state;
    ol_ceiling ceiling = NEW_CEILING;
    ol_seat seats[128];
    take_seats(&ceiling, seats, 128);
    ol_ceiling_note_movement(&ceiling, &seats[127], START + 2 * OL_SECOND);
    be_silent(&ceiling, seats, 7, true, START + 2 * OL_SECOND);
    assert_false(ol_ceiling_is_set(&ceiling));
}

static void one_late_reply_among_few_sets_none(void **state)
{
    (void)state;
    ol_ceiling ceiling = NEW_CEILING;
    ol_seat seats[2];
    ceiling.proven = 1;
    take_seats(&ceiling, seats, 2);
    be_silent(&ceiling, seats, 1, true, START + OL_SECOND);
    ol_ceiling_note_ignored(&ceiling);
    assert_true(seats[0].is_starved && !ol_ceiling_is_set(&ceiling));
}

static void silence_all_round_starves_nobody(void **state)
{
    (void)state;
    ol_ceiling ceiling = NEW_CEILING;
    ol_seat seats[16];
    take_seats(&ceiling, seats, 16);
    be_silent(&ceiling, seats, 16, true, START + 20 * OL_SECOND);
    assert_false(seats[0].is_starved || ol_ceiling_is_set(&ceiling));
}

static void it_falls_to_those_that_move_and_stays_while_others_starve(void **state)
{
    (void)state;
    ol_ceiling ceiling = NEW_CEILING;
    ol_seat seats[128];
    take_seats(&ceiling, seats, 128);
    uint64_t now = START + OL_SECOND;
    for (; now < START + 10 * OL_SECOND; now += OL_SECOND / 10) {
        ol_ceiling_note_movement(&ceiling, &seats[127], now);
        be_silent(&ceiling, seats, 108, false, now);
        assert_int_equal(ol_ceiling_limit_at(&ceiling, now), 20);
    }
    ol_seat late;
    assert_true(ol_ceiling_enter(&ceiling, &late, true, now) > now);

    be_silent(&ceiling, seats, 108, false, now + OL_SECOND);
    assert_true(seats[0].is_stuck && !seats[0].is_starved);
    assert_in_range(ol_ceiling_limit_at(&ceiling, now + OL_SECOND / 2), 21, 40);
    assert_int_equal(ol_ceiling_limit_at(&ceiling, now + 3 * OL_SECOND), UINT_MAX);
}

static void a_rise_that_is_refused_is_tried_less_often(void **state)
{
    (void)state;
    ol_ceiling ceiling = NEW_CEILING;
    ceiling.open = ceiling.proven = 4;
    ol_ceiling_note_refusal(&ceiling, START);
    ol_seat seat;
    assert_true(ol_ceiling_enter(&ceiling, &seat, false, START) > START);
    assert_true(ol_ceiling_lacks_connections(&ceiling, START));
    unsigned refusals = 0;
    for (uint64_t now = START; now < START + 60 * OL_SECOND; now += OL_SECOND / 100) {
        if (ol_ceiling_limit_at(&ceiling, now) > 4) {
            ol_ceiling_note_refusal(&ceiling, now);
            refusals++;
        }
    }
    assert_in_range(refusals, 10, 20);
}

/* Two new connections stay silent beside four that work, and their replacements are served. */
static uint64_t lose_two_connections(ol_ceiling *ceiling, uint64_t now)
{
    ol_seat seats[2];
    ol_silence silence = {.since = now, .timeout = 30 * OL_SECOND, .is_unproven = true};
    ceiling->proven = 4;
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(ol_ceiling_enter(ceiling, &seats[i], false, now), 0);
    for (size_t i = 0; i < 2; i++)
        ol_ceiling_note_silence(ceiling, &seats[i], &silence, now + OL_SECOND);
    now += 2 * OL_SECOND;
    assert_int_equal(ol_ceiling_limit_at(ceiling, now), 4);
    for (size_t i = 0; i < 2; i++) {
        ol_ceiling_note_silence(ceiling, &seats[i], &silence, now);
        assert_true(seats[i].is_stuck);
        ol_ceiling_leave(ceiling, &seats[i]);
        ol_ceiling_note_ignored(ceiling);
    }
    return now;
}

static void two_lost_connections_are_soon_forgotten(void **state)
{
    (void)state;
    ol_ceiling ceiling = NEW_CEILING;
    uint64_t now = lose_two_connections(&ceiling, START);
    assert_int_equal(ol_ceiling_limit_at(&ceiling, now + 3 * OL_SECOND), UINT_MAX);
}

static void a_seat_says_whether_connections_are_being_ignored(void **state)
{
    (void)state;
    ol_ceiling ceiling = NEW_CEILING;
    ol_seat seat;
    uint64_t now = lose_two_connections(&ceiling, START) + OL_SECOND;
    assert_int_equal(ol_ceiling_enter(&ceiling, &seat, true, now), 0);
    assert_true(seat.may_be_ignored);
    assert_int_equal(ol_ceiling_enter(&ceiling, &seat, true, now + 2 * OL_SECOND), 0);
    assert_false(seat.may_be_ignored);
}

static void the_last_request_is_stuck_although_the_good_connections_were_closed(void **state)
{
    (void)state;
    ol_ceiling ceiling = NEW_CEILING;
    ol_seat seat;
    uint64_t now = lose_two_connections(&ceiling, START);
    ol_silence silence = {.since = now, .timeout = 30 * OL_SECOND, .is_unproven = true};
    assert_int_equal(ol_ceiling_enter(&ceiling, &seat, true, now), 0);
    ceiling.proven = 0;
    ol_ceiling_note_silence(&ceiling, &seat, &silence, now + OL_SECOND);
    ol_ceiling_note_silence(&ceiling, &seat, &silence, now + 2 * OL_SECOND);
    assert_true(seat.is_stuck);
}

static void a_server_that_ignores_a_rise_too_is_believed(void **state)
{
    (void)state;
    ol_ceiling ceiling = NEW_CEILING;
    uint64_t now = lose_two_connections(&ceiling, lose_two_connections(&ceiling, START));
    assert_int_equal(ol_ceiling_limit_at(&ceiling, now + 3 * OL_SECOND), 4);
}

static void a_failed_rise_leaves_the_limit_that_worked(void **state)
{
    (void)state;
    ol_ceiling ceiling = NEW_CEILING;
    uint64_t now = lose_two_connections(&ceiling, START) + OL_SECOND;
    ol_seat seats[7];
    ol_silence silence = {.since = now, .timeout = 30 * OL_SECOND, .is_unproven = true};
    for (size_t i = 0; i < 7; i++)
        assert_int_equal(ol_ceiling_enter(&ceiling, &seats[i], false, now), 0);
    ceiling.proven = 0;
    ceiling.moved_at = now += OL_SECOND;
    for (size_t i = 0; i < 7; i++)
        ol_ceiling_note_silence(&ceiling, &seats[i], &silence, now);
    assert_int_equal(ol_ceiling_limit_at(&ceiling, now), 4);
}

static void a_stated_wait_holds_everything(void **state)
{
    (void)state;
    ol_ceiling ceiling = NEW_CEILING;
    ol_seat seat;
    uint64_t end = START + 200 * OL_SECOND;
    ol_ceiling_note_throttling(&ceiling, 8, OL_MILLISECOND, end - START, START);
    ol_ceiling_note_throttling(&ceiling, 4, OL_MILLISECOND, OL_SECOND, START + 1);
    assert_int_equal(ol_ceiling_limit_at(&ceiling, end - 1), 4);
    assert_int_equal(ol_ceiling_enter(&ceiling, &seat, true, end - 1), end);
    assert_int_equal(ol_ceiling_enter(&ceiling, &seat, true, end), 0);
}

static void throttling_is_timed_for_the_endpoint(void **state)
{
    (void)state;
    ol_ceiling ceiling = NEW_CEILING;
    uint64_t now = START;
    for (; now < START + 700 * OL_SECOND; now += 2 * OL_SECOND)
        assert_int_equal(ol_ceiling_track_throttling(&ceiling, now, now), START);
    ol_ceiling_note_throttling(&ceiling, 1, OL_MILLISECOND, 60 * OL_SECOND, now);
    now += 61 * OL_SECOND;
    assert_int_equal(ol_ceiling_track_throttling(&ceiling, now, now), START);

    now += 60 * OL_SECOND;
    assert_int_equal(ol_ceiling_track_throttling(&ceiling, now, now), now);
    ol_ceiling_note_reply(&ceiling, &(ol_seat){0}, 0, ++now);
    assert_int_equal(ol_ceiling_track_throttling(&ceiling, now, now), now);
}

static uint64_t seconds_stated(const char *name, const char *value)
{
    ol_headers reply = {0};
    ol_headers_add(&reply, name, value);
    uint64_t wait = ol_stated_wait(&reply, 1000000000);
    ol_headers_free(&reply);
    return wait / OL_SECOND;
}

static void stated_waits_are_read(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        const char *value;
        uint64_t seconds;
    } cases[] = {
        {"Retry-After", "14", 14},
        {"Retry-After", "1.5", 2},
        {"Retry-After", "18446744073709551615", UINT32_MAX},
        {"Retry-After", "Sun, 09 Sep 2001 01:46:50 GMT", 10},
        {"Retry-After", "Sun, 09 Sep 2001 01:46:30 GMT", 0},
        {"Retry-After", "-3", 0},
        {"Retry-After", "soon", 0},
        {"RateLimit", "\"resolvers\";r=0;t=5", 5},
        {"RateLimit", "\"api\";r=12;t=5", 0},
        {"RateLimit", "\"day\"; r=7; t=900, \"minute\"; t=30; r=0", 30},
        {"RateLimit", "\"a\\\",;t=99\";r=0;t=3", 3},
        {"RateLimit", "\"open;t=9\\", 0},
        {"RateLimit-Policy", "\"api\";q=500;t=300", 0},
    };
    for (size_t i = 0; i < OL_COUNT_OF(cases); i++)
        assert_int_equal(seconds_stated(cases[i].name, cases[i].value), cases[i].seconds);
}

static void a_quoted_name_never_changes_the_wait(void **state)
{
    (void)state;
    unsigned seed = 1;
    for (int round = 0; round < 5000; round++) {
        char value[] = "\"............\";r=0;t=7";
        for (char *at = value; (at = strchr(at, '.'));)
            *at = ";,rt=9 "[rand_r(&seed) % 7];
        assert_int_equal(seconds_stated("RateLimit", value), 7);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stragglers_set_none),
        cmocka_unit_test(one_late_reply_among_few_sets_none),
        cmocka_unit_test(silence_all_round_starves_nobody),
        cmocka_unit_test(it_falls_to_those_that_move_and_stays_while_others_starve),
        cmocka_unit_test(a_rise_that_is_refused_is_tried_less_often),
        cmocka_unit_test(two_lost_connections_are_soon_forgotten),
        cmocka_unit_test(a_seat_says_whether_connections_are_being_ignored),
        cmocka_unit_test(the_last_request_is_stuck_although_the_good_connections_were_closed),
        cmocka_unit_test(a_server_that_ignores_a_rise_too_is_believed),
        cmocka_unit_test(a_failed_rise_leaves_the_limit_that_worked),
        cmocka_unit_test(a_stated_wait_holds_everything),
        cmocka_unit_test(throttling_is_timed_for_the_endpoint),
        cmocka_unit_test(stated_waits_are_read),
        cmocka_unit_test(a_quoted_name_never_changes_the_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
