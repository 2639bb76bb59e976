/* What is kept for each server: its addresses, and its place in the table. Time is made up. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <cmocka.h>

#include "base/util.h"
#include "http/endpoint.h"

#define NOW (1000 * OL_SECOND)
#define NO_ADDRESSES                      \
    {                                     \
        .lock = PTHREAD_MUTEX_INITIALIZER \
    }

enum {
    MOST_IDLE = 64
};

/* Empty if the connection has to look the name up. It lasts until the next call. */
static const char *pick(ol_addresses *addresses, uint64_t now)
{
    static char address[INET6_ADDRSTRLEN];
    return ol_addresses_pick(addresses, now, address) ? address : "";
}

/* Connects until no look-up is wanted, to a name whose look-ups go round `count` addresses. */
static unsigned count_look_ups(ol_addresses *addresses, unsigned count)
{
    unsigned look_ups = 0;
    while (!*pick(addresses, NOW) && look_ups < 1000) {
        char address[INET6_ADDRSTRLEN];
        (void)snprintf(address, sizeof address, "192.0.2.%u", look_ups++ % count);
        ol_addresses_learn(addresses, NOW, address);
    }
    return look_ups;
}

static void look_ups_go_on_while_they_may_find_more(void **state)
{
    (void)state;
    for (unsigned count = 1; count <= OL_MOST_ADDRESSES; count++) {
        ol_addresses addresses = NO_ADDRESSES;
        assert_int_equal(count_look_ups(&addresses, count), count + 8 * count);
    }
}

static void a_name_with_too_many_addresses_is_always_looked_up(void **state)
{
    (void)state;
    ol_addresses addresses = NO_ADDRESSES;
    assert_int_equal(count_look_ups(&addresses, OL_MOST_ADDRESSES + 1), 1000);
    assert_int_equal(addresses.count, OL_MOST_ADDRESSES);
}

static void known_addresses_take_turns(void **state)
{
    (void)state;
    ol_addresses addresses = NO_ADDRESSES;
    count_look_ups(&addresses, 3);
    const char *const turns[] = {"192.0.2.1", "192.0.2.2", "192.0.2.0"};
    for (size_t i = 0; i < 9; i++)
        assert_string_equal(pick(&addresses, NOW), turns[i % 3]);
}

static void a_failing_resolver_leaves_the_known_addresses(void **state)
{
    (void)state;
    const char *longest = "2001:0db8:ffff:ffff:ffff:ffff:255.255.255.255";
    ol_addresses addresses = NO_ADDRESSES;
    ol_addresses_learn(&addresses, NOW, NULL);
    assert_string_equal(pick(&addresses, NOW), "");
    ol_addresses_learn(&addresses, NOW, longest);
    assert_string_equal(pick(&addresses, NOW), "");
    ol_addresses_learn(&addresses, NOW, NULL);
    assert_string_equal(pick(&addresses, NOW), longest);
}

static void the_resolver_is_asked_again_every_ten_seconds(void **state)
{
    (void)state;
    ol_addresses addresses = NO_ADDRESSES;
    count_look_ups(&addresses, 1);
    ol_addresses_learn(&addresses, NOW + 9 * OL_SECOND, "192.0.2.0");
    assert_string_equal(pick(&addresses, NOW + 10 * OL_SECOND - 1), "192.0.2.0");
    assert_string_equal(pick(&addresses, NOW + 10 * OL_SECOND), "");
    ol_addresses_learn(&addresses, NOW + 10 * OL_SECOND, NULL);
    assert_string_equal(pick(&addresses, NOW + 10 * OL_SECOND), "192.0.2.0");
    assert_string_equal(pick(&addresses, NOW + 20 * OL_SECOND), "");
}

static void an_address_that_fails_starts_the_search_again(void **state)
{
    (void)state;
    ol_addresses addresses = NO_ADDRESSES;
    count_look_ups(&addresses, 2);
    ol_addresses_doubt(&addresses);
    assert_int_equal(count_look_ups(&addresses, 1), 9);
    assert_string_equal(pick(&addresses, NOW), "192.0.2.0");
}

static ol_endpoint *hold(ol_endpoints *table, unsigned port)
{
    char origin[64];
    ol_endpoint *endpoint = NULL;
    (void)snprintf(origin, sizeof origin, "http://store.test:%u", port);
    assert_int_equal(ol_endpoint_hold(table, origin, &endpoint), OBJLANE_OK);
    assert_string_equal(endpoint->origin, origin);
    return endpoint;
}

/* Uses the endpoint once, and tells whether an earlier use was remembered. */
static bool visit(ol_endpoints *table, unsigned port)
{
    ol_endpoint *endpoint = hold(table, port);
    bool was_known = endpoint->addresses.next++ > 0;
    ol_endpoint_drop(endpoint);
    return was_known;
}

static void the_idle_endpoint_that_was_used_longest_ago_is_dropped(void **state)
{
    (void)state;
    ol_endpoints *table = NULL;
    assert_int_equal(ol_endpoints_create(2, 2, 100, &table), OBJLANE_OK);
    for (unsigned port = 0; port < MOST_IDLE; port++)
        assert_false(visit(table, port));
    assert_true(visit(table, 0));
    assert_false(visit(table, MOST_IDLE));
    assert_true(visit(table, 0));
    assert_true(visit(table, 2));
    assert_false(visit(table, 1));
    ol_endpoints_destroy(table);
}

static void an_endpoint_in_use_is_never_dropped(void **state)
{
    (void)state;
    ol_endpoints *table = NULL;
    ol_endpoint *held[3 * MOST_IDLE];
    assert_int_equal(ol_endpoints_create(2, 2, 100, &table), OBJLANE_OK);
    for (unsigned port = 0; port < OL_COUNT_OF(held); port++) {
        assert_false(visit(table, port));
        held[port] = hold(table, port);
        assert_false(visit(table, 1000 + port));
    }
    for (unsigned port = 0; port < OL_COUNT_OF(held); port++) {
        assert_true(visit(table, port));
        ol_endpoint_drop(held[port]);
    }
    ol_endpoints_destroy(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(look_ups_go_on_while_they_may_find_more),
        cmocka_unit_test(a_name_with_too_many_addresses_is_always_looked_up),
        cmocka_unit_test(known_addresses_take_turns),
        cmocka_unit_test(a_failing_resolver_leaves_the_known_addresses),
        cmocka_unit_test(the_resolver_is_asked_again_every_ten_seconds),
        cmocka_unit_test(an_address_that_fails_starts_the_search_again),
        cmocka_unit_test(the_idle_endpoint_that_was_used_longest_ago_is_dropped),
        cmocka_unit_test(an_endpoint_in_use_is_never_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
