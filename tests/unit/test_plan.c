/* Cutting extents into parts, and gathering the parts' checksums. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/crc.h"
#include "engine/plan.h"

static char memory[4096];

static ol_plan plan_of(const objlane_extent *extents, size_t count)
{
    ol_plan plan;
    assert_int_equal(ol_plan_make(extents, count, &plan), OBJLANE_OK);
    return plan;
}

static void expect_part(ol_plan *plan, uint64_t size, uint64_t start, uint64_t end)
{
    assert_true(ol_plan_has_more(plan));
    ol_cursor part = ol_plan_cut(plan, size, 10);
    assert_int_equal(part.position, start);
    assert_int_equal(part.end, end);
}

static void neighbours_share_a_part_across_small_gaps(void **state)
{
    (void)state;
    const objlane_extent extents[] = {
        {131, 9, memory}, {0, 50, memory}, {60, 60, memory}, {7, 0, NULL}};
    ol_plan plan = plan_of(extents, OL_COUNT_OF(extents));
    assert_false(plan.is_unbroken);
    assert_int_equal(plan.bytes, 119);
    expect_part(&plan, 1000, 0, 120);
    expect_part(&plan, 1000, 131, 140);
    assert_false(ol_plan_has_more(&plan));
    ol_plan_free(&plan);
}

static void a_part_never_starts_or_ends_in_a_gap(void **state)
{
    (void)state;
    const objlane_extent extents[] = {{0, 150, memory}, {155, 40, memory}, {200, 5, memory}};
    ol_plan plan = plan_of(extents, OL_COUNT_OF(extents));
    expect_part(&plan, 100, 0, 100);
    expect_part(&plan, 100, 100, 195);
    expect_part(&plan, 100, 200, 205);
    ol_plan_free(&plan);
}

static void a_limit_keeps_overlapping_extents_that_start_before_it(void **state)
{
    (void)state;
    const objlane_extent extents[] = {{0, 500, memory}, {20, 100, memory}, {80, 10, memory}};
    ol_plan plan = plan_of(extents, OL_COUNT_OF(extents));
    expect_part(&plan, 100, 0, 100);
    assert_int_equal(ol_plan_set_limit(&plan, 70), 70 + 50);
    expect_part(&plan, 100, 20, 70);
    assert_false(ol_plan_has_more(&plan));
    ol_plan_free(&plan);
}

static void bad_extents_are_named(void **state)
{
    (void)state;
    const objlane_extent bad[] = {
        {UINT64_MAX - 1, 5, memory}, {0, UINT64_MAX, memory}, {0, 1, NULL}};
    for (size_t i = 0; i < OL_COUNT_OF(bad); i++) {
        const objlane_extent extents[] = {{0, 1, memory}, bad[i]};
        ol_plan plan;
        assert_int_equal(ol_plan_make(extents, 2, &plan), OBJLANE_ERR_INVALID);
        assert_non_null(strstr(objlane_last_error(), "extent 1"));
        ol_plan_free(&plan);
    }
}

static void checksums_of_parts_add_up_in_any_order(void **state)
{
    (void)state;
    for (size_t i = 0; i < sizeof memory; i++)
        memory[i] = (char)(i * 131 >> 3);
    const size_t parts[][2] = {{1000, 1001}, {3000, 4096}, {100, 1000}, {1001, 3000}};
    for (objlane_checksum kind = OBJLANE_CHECKSUM_CRC64NVME; kind <= OBJLANE_CHECKSUM_CRC32;
         kind++) {
        ol_checksum_sum sum = {0};
        for (size_t i = 0; i < OL_COUNT_OF(parts); i++) {
            uint64_t crc = ol_crc_update(kind, 0, memory + parts[i][0], parts[i][1] - parts[i][0]);
            ol_checksum_sum_add(&sum, kind, crc, parts[i][1]);
        }
        assert_int_equal(sum.value, ol_crc_update(kind, 0, memory + 100, sizeof memory - 100));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(neighbours_share_a_part_across_small_gaps),
        cmocka_unit_test(a_part_never_starts_or_ends_in_a_gap),
        cmocka_unit_test(a_limit_keeps_overlapping_extents_that_start_before_it),
        cmocka_unit_test(bad_extents_are_named),
        cmocka_unit_test(checksums_of_parts_add_up_in_any_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
