/* The tensor calls' contracts, on local files. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "objlane.h"

static const uint8_t bytes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
static const uint64_t three_by_four[] = {3, 4};
static const uint64_t four_by_three[] = {4, 3};
static const objlane_tensor saved[] = {
    {"bytes", "U8", 2, three_by_four, 12, bytes},
    {"nibbles", "F4", 2, four_by_three, 6, bytes},
};

static char path[] = "/tmp/objlane-tensors-XXXXXX";
static objlane_client *client;
static objlane_tensors *model;

static int set_up(void **state)
{
    (void)state;
    return close(mkstemp(path)) || objlane_open(NULL, &client) ||
           objlane_tensors_save(client, path, saved, OL_COUNT_OF(saved), NULL, NULL) ||
           objlane_tensors_open(client, path, NULL, &model);
}

static int tear_down(void **state)
{
    (void)state;
    objlane_tensors_close(model);
    objlane_close(client);
    return unlink(path);
}

static objlane_status load_slice(const char *name, objlane_slice rows, objlane_slice columns,
                                 void *memory, uint64_t size)
{
    objlane_slice slices[] = {rows, columns};
    objlane_tensor_target target = {name, slices, 2, memory, size};
    return objlane_tensors_load(model, &target, 1, NULL, NULL);
}

static void a_slice_fills_the_callers_memory_and_no_more(void **state)
{
    (void)state;
    uint8_t out[] = {99, 0, 0, 0, 0, 99};
    assert_int_equal(load_slice("bytes", (objlane_slice){1, 3}, (objlane_slice){1, 3}, out + 1, 4),
                     OBJLANE_OK);
    assert_memory_equal(out, ((uint8_t[]){99, 5, 6, 9, 10, 99}), sizeof out);
}

static void slices_of_narrow_dtypes_must_fall_on_bytes(void **state)
{
    (void)state;
    static const struct {
        objlane_slice rows, columns;
        uint64_t size;
        int first_byte; /* or -1 if it is refused */
    } cases[] = {
        {{2, 4}, {0, 3}, 3, 3},  {{1, 2}, {1, 3}, 1, 2},  {{1, 3}, {0, 3}, 3, -1},
        {{0, 2}, {0, 2}, 2, -1}, {{0, 1}, {0, 3}, 1, -1},
    };
    for (size_t i = 0; i < OL_COUNT_OF(cases); i++) {
        uint8_t out[3];
        objlane_status status =
            load_slice("nibbles", cases[i].rows, cases[i].columns, out, cases[i].size);
        assert_int_equal(status, cases[i].first_byte < 0 ? OBJLANE_ERR_INVALID : OBJLANE_OK);
        if (status == OBJLANE_OK)
            assert_memory_equal(out, bytes + cases[i].first_byte, cases[i].size);
    }
}

static void one_bad_target_stops_a_load_before_it_starts(void **state)
{
    (void)state;
    uint8_t out[13] = {0};
    const objlane_slice slices[] = {{0, 4}, {2, 1}, {0, 1}};
    const struct {
        objlane_tensor_target target;
        objlane_status status;
    } cases[] = {
        {{"absent", NULL, 0, out, 12}, OBJLANE_ERR_NOT_FOUND},
        {{"bytes", NULL, 0, out, 11}, OBJLANE_ERR_RANGE},
        {{"bytes", NULL, 0, out, 13}, OBJLANE_ERR_RANGE},
        {{"bytes", NULL, 0, NULL, 0}, OBJLANE_ERR_INVALID},
        {{"bytes", slices, 1, out, 12}, OBJLANE_ERR_RANGE},
        {{"bytes", slices + 1, 1, out, 12}, OBJLANE_ERR_RANGE},
        {{"bytes", slices, 3, out, 12}, OBJLANE_ERR_INVALID},
        {{"bytes", NULL, 1, out, 12}, OBJLANE_ERR_INVALID},
        {{NULL, NULL, 0, out, 12}, OBJLANE_ERR_INVALID},
    };
    for (size_t i = 0; i < OL_COUNT_OF(cases); i++) {
        objlane_tensor_target targets[] = {
            {NULL, NULL, 0, out, 12}, {NULL, NULL, 0, out, 6}, cases[i].target};
        assert_int_equal(objlane_tensors_load(model, targets, 3, NULL, NULL), cases[i].status);
        assert_int_equal(out[1], 0);
    }
}

static void a_load_outlives_its_model(void **state)
{
    (void)state;
    objlane_tensors *brief = NULL;
    assert_int_equal(objlane_tensors_open(client, path, NULL, &brief), OBJLANE_OK);
    uint8_t mine[6];
    objlane_tensor_target targets[2] = {[1] = {.memory = mine, .size = sizeof mine}};
    objlane_buffer *buffer = NULL;
    objlane_load_options options = {.struct_size = sizeof options, .buffer = &buffer};
    objlane_tensors_job *job = NULL;
    assert_int_equal(objlane_tensors_load(brief, targets, 2, &options, &job), OBJLANE_OK);
    objlane_tensors_close(brief);

    assert_int_equal(objlane_tensors_wait(job, OBJLANE_FOREVER, NULL), OBJLANE_OK);
    assert_int_equal(objlane_tensors_wait(job, 0, NULL), OBJLANE_OK);
    assert_int_equal(targets[0].size, sizeof bytes);
    assert_memory_equal(targets[0].memory, bytes, sizeof bytes);
    assert_memory_equal(mine, bytes, sizeof mine);
    objlane_tensors_job_free(job);
    objlane_buffer_release(buffer);
}

static void a_place_leads_to_the_tensors_bytes(void **state)
{
    (void)state;
    const objlane_tensor_place *place = &objlane_tensors_describe(model)->places[1];
    uint8_t out[6];
    objlane_extent extent = {place->offset, sizeof out, out};
    objlane_request request = {.struct_size = sizeof request, .if_match = place->etag};
    assert_int_equal(objlane_get(client, place->url, &extent, 1, &request, NULL), OBJLANE_OK);
    assert_memory_equal(out, bytes, sizeof out);
}

static void bad_tensors_are_not_saved(void **state)
{
    (void)state;
    static const struct {
        objlane_tensor tensor;
        const char *words;
    } cases[] = {
        {{"bytes", "U8", 0, NULL, 1, bytes}, "two tensors are named"},
        {{"__metadata__", "U8", 0, NULL, 1, bytes}, "cannot be named"},
        {{"\xff", "U8", 0, NULL, 1, bytes}, "0xff"},
        {{"w", "float32", 0, NULL, 4, bytes}, "unknown dtype"},
        {{"w", "F32", 0, NULL, 3, bytes}, "take 4"},
        {{"w", "F4", 0, NULL, 1, bytes}, "whole number of bytes"},
        {{"w", "U8", 0, NULL, 1, NULL}, "lacks"},
        {{"w", "U8", 1, NULL, 1, bytes}, "lacks"},
        {{NULL, "U8", 0, NULL, 1, bytes}, "lacks"},
    };
    for (size_t i = 0; i < OL_COUNT_OF(cases); i++) {
        objlane_tensor tensors[] = {saved[0], cases[i].tensor};
        assert_int_equal(objlane_tensors_save(client, path, tensors, 2, NULL, NULL),
                         OBJLANE_ERR_INVALID);
        assert_non_null(strstr(objlane_last_error(), cases[i].words));
    }
    a_place_leads_to_the_tensors_bytes(state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slice_fills_the_callers_memory_and_no_more),
        cmocka_unit_test(slices_of_narrow_dtypes_must_fall_on_bytes),
        cmocka_unit_test(one_bad_target_stops_a_load_before_it_starts),
        cmocka_unit_test(a_load_outlives_its_model),
        cmocka_unit_test(a_place_leads_to_the_tensors_bytes),
        cmocka_unit_test(bad_tensors_are_not_saved),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
