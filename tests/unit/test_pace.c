/* The window and the hedging threshold, on simulated links. Nothing here takes real time. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/util.h"
#include "http/pace.h"

#define PART (16 * OL_MIB)

enum {
    THREADS = 12,
    LEAST = 24,
    MOST = 336
};

/* Rates are in bytes a nanosecond, which is GB/s. */
typedef struct network {
    uint64_t latency;
    double connection_rate;
    double total_rate;
} network;

static const network cloud = {25 * OL_MILLISECOND, 0.09, 50};

static uint64_t now;

static void run(ol_pace *pace, const network *link, unsigned requests)
{
    atomic_store(&pace->is_full, true);
    for (unsigned i = 0; i < requests; i++) {
        double share = link->total_rate / pace->window;
        double rate = share < link->connection_rate ? share : link->connection_rate;
        ol_pace_sample sample = {link->latency, link->latency + (uint64_t)(PART / rate), PART};
        now += sample.duration / pace->window;
        ol_pace_note_reply(pace);
        ol_pace_learn(pace, &sample, now);
    }
}

static unsigned settled_window(const network *link)
{
    ol_pace pace;
    ol_pace_init(&pace, THREADS, LEAST, LEAST, MOST);
    run(&pace, link, 2000);
    unsigned window = pace.window;
    ol_pace_destroy(&pace);
    return window;
}

static void the_window_suits_the_link(void **state)
{
    (void)state;
    assert_in_range(settled_window(&cloud), 288, MOST);
    /* Loopback, a server short of cores, a cluster, a rack with slow connections, a home line. */
    assert_in_range(settled_window(&(network){200 * OL_MICROSECOND, 3, 30}), LEAST, 2 * LEAST);
    assert_in_range(settled_window(&(network){OL_MILLISECOND, 0.5, 12}), LEAST, 40);
    assert_in_range(settled_window(&(network){OL_MILLISECOND, 0.25, 20}), 80, 120);
    assert_in_range(settled_window(&(network){OL_MILLISECOND, 0.1, 10}), 100, 200);
    assert_in_range(settled_window(&(network){30 * OL_MILLISECOND, 0.09, 0.01}), 1, LEAST);
}

static void small_requests_get_a_window_for_the_threads_that_take_them(void **state)
{
    (void)state;
    ol_pace pace;
    ol_pace_init(&pace, THREADS, LEAST, LEAST / 2, MOST);
    atomic_store(&pace.is_full, true);
    ol_pace_sample sample = {100 * OL_MICROSECOND, 200 * OL_MICROSECOND, 256 * OL_KIB};
    for (int i = 0; i < 2000; i++)
        ol_pace_learn(&pace, &sample, now += OL_MICROSECOND);
    assert_int_equal(pace.window, 3 * LEAST / 2);
    ol_pace_destroy(&pace);
}

static void one_crowded_round_leaves_the_link_full(void **state)
{
    (void)state;
    const network link = {25 * OL_MILLISECOND, 0.09, 3.125};
    ol_pace pace;
    ol_pace_init(&pace, THREADS, LEAST, LEAST, MOST);
    run(&pace, &cloud, 200);
    /* The reports of a whole round come in while the window is already shrinking. */
    unsigned round = pace.window;
    uint64_t duration = link.latency + (uint64_t)((double)PART * round / link.total_rate);
    now += duration / 2;
    for (unsigned i = 0; i < round; i++)
        ol_pace_learn(&pace, &(ol_pace_sample){link.latency, duration, PART}, now++);
    assert_in_range(pace.window, 2 * link.total_rate / link.connection_rate, round * 3 / 4);
    ol_pace_destroy(&pace);
}

static void a_slow_first_round_does_not_crowd_a_near_store(void **state)
{
    (void)state;
    ol_pace pace;
    ol_pace_init(&pace, THREADS, LEAST, LEAST, MOST);
    run(&pace, &(network){OL_MILLISECOND, 0.2, 30}, LEAST);
    run(&pace, &(network){200 * OL_MICROSECOND, 3, 30}, 500);
    assert_in_range(pace.window, LEAST, 2 * LEAST);
    ol_pace_destroy(&pace);
}

static void a_late_reply_marks_a_store_distant_only_if_its_bytes_are_slow_too(void **state)
{
    (void)state;
    ol_pace pace;
    ol_pace_init(&pace, THREADS, LEAST, LEAST, MOST);
    run(&pace, &cloud, 8);
    assert_true(pace.window >= 128);
    now += 60 * OL_SECOND;
    run(&pace, &(network){20 * OL_MILLISECOND, 0.5, 12}, LEAST + 1);
    assert_in_range(pace.window, LEAST, LEAST + 2);
    assert_true(pace.is_fast);
    ol_pace_destroy(&pace);
}

static void throttling_halves_the_window_once_for_each_burst(void **state)
{
    (void)state;
    ol_pace pace;
    ol_pace_init(&pace, THREADS, LEAST, LEAST, MOST);
    run(&pace, &cloud, 500);
    unsigned half = pace.window / 2;
    for (int i = 0; i < 50; i++)
        ol_pace_note_throttling(&pace, now);
    assert_int_equal(pace.window, half);
    run(&pace, &cloud, 500);
    assert_in_range(pace.window, half, half + 5);
    ol_pace_destroy(&pace);
}

static void only_stragglers_are_hedged_and_one_in_twenty_at_most(void **state)
{
    (void)state;
    ol_pace pace;
    ol_pace_init(&pace, THREADS, LEAST, LEAST, MOST);
    assert_false(ol_pace_claim_hedge(&pace, 5 * OL_SECOND, 5 * OL_SECOND, 0));
    run(&pace, &cloud, 210);
    assert_false(ol_pace_claim_hedge(&pace, 0, 200 * OL_MILLISECOND, PART));
    assert_true(ol_pace_claim_hedge(&pace, 0, OL_SECOND, OL_MIB));
    unsigned hedges = 1;
    while (ol_pace_claim_hedge(&pace, OL_SECOND, OL_SECOND, 0))
        hedges++;
    assert_int_equal(hedges, 10);
    ol_pace_destroy(&pace);
}

static void a_steady_store_is_given_less_time_than_an_erratic_one(void **state)
{
    (void)state;
    const uint64_t silence = 70 * OL_MILLISECOND;
    ol_pace pace;
    ol_pace_init(&pace, THREADS, LEAST, LEAST, MOST);
    run(&pace, &cloud, 200);
    assert_false(ol_pace_claim_hedge(&pace, 2 * cloud.latency, 2 * cloud.latency, 0));
    assert_true(ol_pace_claim_hedge(&pace, silence, silence, 0));
    for (uint64_t i = 0; i < 100; i++)
        run(&pace, &(network){(15 + i % 2 * 20) * OL_MILLISECOND, 0.09, 50}, 1);
    assert_false(ol_pace_claim_hedge(&pace, silence, silence, 0));
    ol_pace_destroy(&pace);
}

static void a_crowded_store_turns_out_near_at_its_first_quick_reply(void **state)
{
    (void)state;
    ol_pace pace;
    ol_pace_init(&pace, THREADS, LEAST, LEAST, MOST);
    run(&pace, &cloud, 200);
    run(&pace, &(network){OL_MILLISECOND, 0.5, 12}, 1);
    assert_int_equal(pace.window, LEAST);
    ol_pace_destroy(&pace);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_window_suits_the_link),
        cmocka_unit_test(small_requests_get_a_window_for_the_threads_that_take_them),
        cmocka_unit_test(one_crowded_round_leaves_the_link_full),
        cmocka_unit_test(a_slow_first_round_does_not_crowd_a_near_store),
        cmocka_unit_test(a_late_reply_marks_a_store_distant_only_if_its_bytes_are_slow_too),
        cmocka_unit_test(a_steady_store_is_given_less_time_than_an_erratic_one),
        cmocka_unit_test(a_crowded_store_turns_out_near_at_its_first_quick_reply),
        cmocka_unit_test(throttling_halves_the_window_once_for_each_burst),
        cmocka_unit_test(only_stragglers_are_hedged_and_one_in_twenty_at_most),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
