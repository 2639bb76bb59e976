#include <pthread.h>

#include "harness.h"

#define IN(it) ((objlane_copy_options){.scope = (it)})

static objlane_scope *begin(CUstream on)
{
    objlane_scope *scope = NULL;
    assert_ok(objlane_scope_begin(client, OBJLANE_CURRENT_DEVICE, on, &scope));
    return scope;
}

static char *scratch(objlane_scope *scope, uint64_t size)
{
    void *memory = NULL;
    assert_ok(objlane_scope_scratch(scope, size, &memory));
    return memory;
}

static void assert_in_scope(objlane_scope *scope, const void *memory, const void *bytes,
                            size_t size)
{
    char *found = new_memory(PAGEABLE, size);
    assert_ok(copy_one(found, memory, size, IN(scope)));
    assert_holds(found, bytes, size);
}

/* Calls CUDA, which a callback on one of the driver's threads may not. */
static void count_release(void *count)
{
    CUdevice device = -1;
    *(atomic_uint *)count += cu.cuCtxGetDevice(&device) == CUDA_SUCCESS ? 1 : 100;
}

static void await(const atomic_uint *count)
{
    while (*count == 0)
        pause_milliseconds(1);
}

TEST(a_scope_has_the_callers_stream_or_one_of_its_own)
{
    objlane_scope *first = begin(NULL);
    objlane_scope *second = begin(NULL);
    assert_ptr_equal(objlane_scope_stream(begin(stream)), stream);
    assert_ptr_equal(objlane_scope_stream(begin(OBJLANE_DEFAULT_STREAM)), CU_STREAM_LEGACY);
    assert_non_null(objlane_scope_stream(first));
    assert_ptr_not_equal(objlane_scope_stream(first), objlane_scope_stream(second));
    assert_ok(objlane_scope_end(first));
    assert_ok(objlane_scope_end(NULL));
}

TEST(scratch_is_zeroed_and_aligned_when_reused)
{
    const uint64_t sizes[] = {1, 257, 100000};
    for (int round = 0; round < 4; round++) {
        objlane_scope *scope = begin(round % 2 ? stream : NULL);
        assert_non_null(scratch(scope, 0));
        for (size_t i = 0; i < OL_COUNT_OF(sizes); i++) {
            char *memory = scratch(scope, sizes[i]);
            assert_int_equal((uintptr_t)memory % 256, 0);
            assert_in_scope(scope, memory, filled(0, sizes[i]), sizes[i]);
            queue_fill(objlane_scope_stream(scope), memory, 9, sizes[i]);
        }
        assert_ok(objlane_scope_synchronize(scope));
        assert_ok(objlane_scope_end(scope));
    }
}

TEST(scratch_lives_until_the_work_has_finished)
{
    char *result = new_memory(DEVICE, 4096);
    objlane_scope *other = begin(NULL);
    objlane_scope *scope = begin(stream);
    char *memory = scratch(scope, 4096);
    queue_fill(stream, memory, 5, 4096);
    assert_ok(objlane_scope_synchronize(scope));
    gate held = hold(stream);
    queue_copy(stream, result, memory, 4096);
    assert_ok(objlane_scope_end(scope));
    assert_ptr_not_equal(scratch(other, 4096), memory);
    assert_ptr_equal(scratch(begin(stream), 4096), memory);
    let_go(held);
    assert_cuda(cu.cuStreamSynchronize(stream));
    assert_holds(result, filled(5, 4096), 4096);
}

TEST(uploaded_bytes_may_be_overwritten_at_once)
{
    const size_t sizes[] = {1, 5000, 200000, 3 * OL_MIB};
    for (size_t i = 0; i < 2 * OL_COUNT_OF(sizes); i++) {
        size_t size = sizes[i / 2];
        char *bytes = new_pattern(i % 2 ? PINNED : PAGEABLE, size, i);
        objlane_scope *scope = begin(stream);
        void *memory = NULL;
        gate held = hold(stream);
        assert_ok(objlane_scope_upload(scope, bytes, size, &memory));
        memset(bytes, 0, size);
        let_go(held);
        char *second = scratch(scope, size);
        assert_ok(copy_one(second, memory, size, IN(scope)));
        assert_in_scope(scope, second, new_pattern(PAGEABLE, size, i), size);
        assert_ok(objlane_scope_end(scope));
    }
}

TEST(an_output_is_zeroed_and_outlives_its_scope)
{
    objlane_buffer *buffer = NULL;
    objlane_buffer_info info = {.struct_size = sizeof info};
    void *memory = NULL;
    objlane_scope *scope = begin(stream);
    assert_ok(objlane_scope_output(scope, (uint64_t[]){3, 5, 7}, 3, 4, &buffer, &memory));
    assert_in_scope(scope, memory, filled(0, 420), 420);
    queue_fill(stream, memory, 8, 420);
    assert_ok(objlane_scope_end(scope));
    scope = begin(stream);
    (void)scratch(scope, 420);
    assert_in_scope(scope, memory, filled(8, 420), 420);
    assert_ok(objlane_buffer_describe(buffer, &info));
    assert_true(info.data == memory && info.size == 420 &&
                info.memory_kind == OBJLANE_MEMORY_DEVICE);
    objlane_buffer_release(buffer);
}

TEST(shapes_and_arguments_are_checked)
{
    const uint64_t huge[] = {UINT64_C(1) << 32, UINT64_C(1) << 31, 0};
    objlane_buffer *buffer = NULL;
    objlane_scope *scope = begin(stream);
    void *memory = NULL;
    assert_status(objlane_scope_output(scope, huge, 2, 2, &buffer, NULL), OBJLANE_ERR_INVALID,
                  "overflows");
    assert_status(objlane_scope_output(scope, huge, 2, 1, &buffer, NULL), OBJLANE_ERR_NO_MEMORY,
                  "");
    assert_status(objlane_scope_output(scope, huge, 1, 0, &buffer, NULL), OBJLANE_ERR_INVALID, "");
    assert_status(objlane_scope_output(scope, NULL, 1, 1, &buffer, NULL), OBJLANE_ERR_INVALID, "");
    assert_ok(objlane_scope_output(scope, huge, 3, 2, &buffer, NULL));
    assert_status(objlane_scope_scratch(scope, UINT64_MAX, &memory), OBJLANE_ERR_NO_MEMORY, "");
    assert_status(objlane_scope_scratch(NULL, 1, &memory), OBJLANE_ERR_INVALID, "NULL");
    assert_status(objlane_scope_upload(scope, NULL, 1, &memory), OBJLANE_ERR_INVALID, "NULL");
    assert_status(objlane_scope_upload(scope, scratch(scope, 8), 8, &memory), OBJLANE_ERR_INVALID,
                  "cuda:0");
    assert_status(objlane_scope_retain(scope, NULL, NULL), OBJLANE_ERR_INVALID, "NULL");
    assert_status(objlane_scope_begin(client, 99, NULL, &scope), OBJLANE_ERR_INVALID, "cuda:99");
    assert_status(objlane_scope_begin(client, 1, stream, &scope), OBJLANE_ERR_INVALID, "on cuda:0");
}

TEST(a_scope_of_another_client_is_refused)
{
    objlane_client *other = NULL;
    objlane_scope *scope = NULL;
    char *device = new_memory(DEVICE, 8);
    assert_ok(objlane_open(NULL, &other));
    assert_ok(objlane_scope_begin(other, 0, NULL, &scope));
    objlane_request request = {.struct_size = sizeof request, .scope = scope};
    assert_status(copy_one(device, "12345678", 8, IN(scope)), OBJLANE_ERR_INVALID,
                  "another client");
    assert_status(objlane_put(client, url_of(FILES, "no"), &(objlane_extent){0, 8, device}, 1,
                              &request, NULL),
                  OBJLANE_ERR_INVALID, "another client");
    objlane_close(other);
}

TEST(a_release_runs_once_after_the_work_and_not_behind_another_stream)
{
    static atomic_uint slow;
    static atomic_uint quick;
    static atomic_uint at_close;
    CUstream other = new_stream();
    objlane_scope *scope = begin(stream);
    gate held = hold(stream);
    assert_ok(objlane_scope_retain(scope, count_release, &slow));
    assert_ok(objlane_scope_end(scope));
    scope = begin(other);
    keep_busy(other, 5);
    assert_ok(objlane_scope_retain(scope, count_release, &quick));
    assert_ok(objlane_scope_end(scope));
    await(&quick);
    assert_int_equal(slow, 0);
    let_go(held);
    await(&slow);

    assert_ok(objlane_scope_retain(begin(stream), count_release, &at_close));
    keep_busy(stream, 5);
    reopen((objlane_options){0});
    assert_cuda(cu.cuStreamQuery(stream));
    assert_true(slow == 1 && quick == 1 && at_close == 1);
}

TEST(a_scope_on_a_failed_gpu_still_ends_and_releases)
{
    need_standin();
    const char *const symbols[] = {"cuStreamGetCtx", "cuStreamIsCapturing"};
    for (size_t i = 0; i < OL_COUNT_OF(symbols); i++) {
        atomic_uint released = 0;
        objlane_scope *scope = begin(stream);
        assert_ok(objlane_scope_retain(scope, count_release, &released));
        control.standin_fail(symbols[i], 0, 1, CUDA_ERROR_ILLEGAL_ADDRESS);
        assert_status(objlane_scope_end(scope), OBJLANE_ERR_DEVICE, "ILLEGAL_ADDRESS");
        assert_int_equal(released, 1);
    }
}

TEST(a_buffer_is_freed_after_the_work_queued_in_scopes)
{
    char *result = new_memory(DEVICE, 4096);
    for (int ends_first = 0; ends_first < 2; ends_first++) {
        objlane_buffer *buffer = NULL;
        char *memory = allocate_buffer(OBJLANE_MEMORY_DEVICE, 4096, 0, &buffer);
        objlane_scope *scope = begin(stream);
        gate held = hold(stream);
        queue_fill(stream, memory, (uint8_t)ends_first, 4096);
        queue_copy(stream, result, memory, 4096);
        if (ends_first)
            assert_ok(objlane_scope_end(scope));
        objlane_buffer_release(buffer);
        let_go(held);
        assert_cuda(cu.cuStreamSynchronize(stream));
        assert_holds(result, filled((uint8_t)ends_first, 4096), 4096);
        if (!ends_first)
            assert_ok(objlane_scope_end(scope));
    }
}

static char history[16];

static void record_event(void *letter)
{
    strncat(history, letter, 1);
}

static void destroy_resource(void *name)
{
    record_event((char *)name + 1);
}

/* Makes "Aa" on the way to "Bb", and refuses "Xx". "Ss" asks for itself. */
static objlane_status create_resource(void *name, objlane_scope *scope, void **resource);

static objlane_status get_resource(objlane_scope *scope, char *name)
{
    void *resource = NULL;
    objlane_status status =
        objlane_scope_resource(scope, name, create_resource, destroy_resource, name, &resource);
    return status == OBJLANE_OK && strcmp(resource, name) != 0 ? OBJLANE_ERR_CORRUPT : status;
}

static objlane_status create_resource(void *name, objlane_scope *scope, void **resource)
{
    char letter = *(char *)name;
    objlane_status status = letter == 'X' ? OBJLANE_ERR_DEVICE : OBJLANE_OK;
    if (letter == 'B' || letter == 'S')
        status = get_resource(scope, letter == 'B' ? "Aa" : "Ss");
    if (status == OBJLANE_OK)
        record_event(name);
    pause_milliseconds(2);
    *resource = name;
    return status;
}

static void *race_for_resource(void *scope)
{
    return get_resource(scope, "Bb") == OBJLANE_OK ? NULL : scope;
}

TEST(resources_are_made_once_may_nest_and_are_destroyed_at_close)
{
    pthread_t thread;
    void *failed = NULL;
    history[0] = '\0';
    objlane_scope *scope = begin(NULL);
    assert_int_equal(pthread_create(&thread, NULL, race_for_resource, begin(NULL)), 0);
    assert_ok(get_resource(scope, "Bb"));
    pthread_join(thread, &failed);
    assert_null(failed);
    assert_status(get_resource(scope, "Xx"), OBJLANE_ERR_DEVICE, "\"Xx\" on cuda:0");
    assert_status(get_resource(scope, "Ss"), OBJLANE_ERR_INVALID, "itself");
    assert_ok(objlane_scope_end(scope));
    assert_ok(get_resource(begin(stream), "Aa"));
    assert_string_equal(history, "AB");
    reopen((objlane_options){0});
    assert_string_equal(history, "ABba");
}

TEST(each_gpu_has_its_own_scratch_and_resources)
{
    need_two_gpus();
    history[0] = '\0';
    for (int device = 0; device < 2; device++) {
        int found = -1;
        use_device(device);
        objlane_scope *scope = begin(NULL);
        assert_ok(get_resource(scope, "Aa"));
        assert_cuda(cu.cuPointerGetAttribute(&found, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                             ol_cuda_address(scratch(scope, 8))));
        assert_int_equal(found, device);
    }
    assert_string_equal(history, "AA");
}

TEST(a_warm_scope_asks_the_driver_for_no_memory)
{
    const size_t size = 2 * OL_MIB;
    char *bytes = new_pattern(PAGEABLE, size, 1);
    char *found = new_memory(PAGEABLE, size);
    uint64_t counted = 0;
    uint64_t seen = 0;
    for (int round = 0; round < 10; round++) {
        objlane_scope *scope = begin(round % 2 ? stream : NULL);
        objlane_buffer *output = NULL;
        void *memory[3];
        assert_ok(objlane_scope_upload(scope, bytes, 100, &memory[0]));
        assert_ok(objlane_scope_upload(scope, bytes, size, &memory[1]));
        assert_ok(objlane_scope_output(scope, &(uint64_t){size}, 1, 1, &output, &memory[2]));
        assert_ok(copy_one(scratch(scope, 100), memory[0], 100, IN(scope)));
        assert_ok(copy_one(found, memory[1], size, IN(scope)));
        assert_ok(objlane_scope_synchronize(scope));
        assert_ok(objlane_scope_end(scope));
        objlane_buffer_release(output);
        uint64_t calls = suite.is_real ? 0
                                       : control.standin_calls("cuMemAlloc_v2") +
                                             control.standin_calls("cuMemHostAlloc");
        assert_true(round == 0 || (counters().driver_allocations == counted && calls == seen));
        counted = counters().driver_allocations;
        seen = calls;
    }
    assert_true(counted > 0);
    assert_holds(found, bytes, size);
}

TEST(spare_scratch_gives_way_when_the_gpu_is_full)
{
    need_standin();
    objlane_scope *scope = begin(stream);
    (void)scratch(scope, OL_MIB);
    assert_ok(objlane_scope_synchronize(scope));
    assert_ok(objlane_scope_end(scope));
    uint64_t frees = control.standin_calls("cuMemFreeAsync");
    control.standin_fail("cuMemAlloc_v2", 0, 1, CUDA_ERROR_OUT_OF_MEMORY);
    (void)allocate_buffer(OBJLANE_MEMORY_DEVICE, 64, 0, NULL);
    assert_int_equal(control.standin_calls("cuMemFreeAsync"), frees + 1);
}

TEST(a_put_returns_at_once_and_sends_what_earlier_work_wrote)
{
    const size_t size = 3 * OL_MIB;
    for (store_kind store = 0; store < STORE_COUNT; store++) {
        const char *url = url_of(store, "scoped-put");
        objlane_scope *scope = begin(stream);
        char *memory = scratch(scope, size);
        gate held = hold(stream);
        queue_fill(stream, memory, 4, size);
        objlane_operation *put = start_put(url, memory, size, (objlane_request){.scope = scope});
        assert_ok(objlane_scope_end(scope));
        assert_int_equal(objlane_wait(put, 30, NULL), OBJLANE_PENDING);
        assert_ptr_not_equal(scratch(begin(stream), size), memory);
        let_go(held);
        assert_ok(join(put));
        assert_object(url, filled(4, size), size);
    }
}

TEST(a_get_starts_at_once_but_writes_only_after_earlier_work)
{
    const size_t size = 3 * OL_MIB;
    char *bytes = new_pattern(PAGEABLE, size, 1);
    for (unsigned i = 0; i < 2 * STORE_COUNT; i++) {
        const char *url = new_object(i % STORE_COUNT, "scoped-get", bytes, size);
        char *memory = new_pattern(i < STORE_COUNT ? DEVICE : PINNED, size, 2);
        char *saved = new_memory(DEVICE, size);
        objlane_scope *scope = begin(stream);
        uint64_t requests = counters().requests;
        gate held = hold(stream);
        queue_copy(stream, saved, memory, size);
        objlane_operation *get = start_get(url, memory, size, (objlane_request){.scope = scope});
        while (i % STORE_COUNT == HTTP && counters().requests == requests)
            pause_milliseconds(1);
        assert_int_equal(objlane_wait(get, 50, NULL), OBJLANE_PENDING);
        let_go(held);
        assert_ok(join(get));
        assert_in_scope(scope, saved, new_pattern(PAGEABLE, size, 2), size);
        assert_in_scope(scope, memory, bytes, size);
        assert_ok(objlane_scope_end(scope));
    }
}

TEST(a_failed_get_is_known_at_the_join)
{
    objlane_scope *scope = begin(stream);
    objlane_request request = {.scope = scope};
    keep_busy(stream, 5);
    assert_int_equal(join(start_get(url_of(HTTP, "absent"), scratch(scope, 8), 8, request)),
                     OBJLANE_ERR_NOT_FOUND);
}

TEST(a_capturing_stream_is_refused_and_its_graph_is_unharmed)
{
    need_full_run();
    char *bytes = new_pattern(PAGEABLE, OL_MIB, 1);
    char *device = new_memory(DEVICE, OL_MIB);
    const char *url = new_object(FILES, "captured", bytes, OL_MIB);
    objlane_extent extent = {0, OL_MIB, device};
    objlane_request request = {.struct_size = sizeof request, .stream = stream};
    objlane_scope *open = begin(stream);
    objlane_scope *refused = NULL;
    objlane_buffer *buffer = NULL;
    void *memory = NULL;
    CUgraph graph = NULL;
    assert_cuda(cu.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    objlane_status refusals[] = {objlane_scope_begin(client, 0, stream, &refused),
                                 objlane_scope_scratch(open, 8, &memory),
                                 objlane_scope_synchronize(open),
                                 objlane_scope_end(open),
                                 copy_one(device, bytes, 8, IN(open)),
                                 objlane_get(client, url, &extent, 1, &request, NULL)};
    bool is_explained = strstr(objlane_last_error(), "capturing a graph");
    objlane_status unrelated = objlane_get(client, url, &extent, 1, NULL, NULL);
    (void)allocate_buffer(OBJLANE_MEMORY_DEVICE, 8, OBJLANE_BUFFER_ZEROED, &buffer);
    objlane_buffer_release(buffer);
    assert_cuda(cu.cuStreamEndCapture(stream, &graph));
    assert_cuda(cu.cuGraphDestroy(graph));
    for (size_t i = 0; i < OL_COUNT_OF(refusals); i++)
        assert_int_equal(refusals[i], OBJLANE_ERR_INVALID);
    assert_true(is_explained);
    assert_ok(unrelated);
    assert_ok(objlane_scope_end(open));
}

GROUP(scopes, ENTRY(a_scope_has_the_callers_stream_or_one_of_its_own),
      ENTRY(scratch_is_zeroed_and_aligned_when_reused),
      ENTRY(scratch_lives_until_the_work_has_finished),
      ENTRY(uploaded_bytes_may_be_overwritten_at_once),
      ENTRY(an_output_is_zeroed_and_outlives_its_scope), ENTRY(shapes_and_arguments_are_checked),
      ENTRY(a_scope_of_another_client_is_refused),
      ENTRY(a_release_runs_once_after_the_work_and_not_behind_another_stream),
      ENTRY(a_scope_on_a_failed_gpu_still_ends_and_releases),
      ENTRY(a_buffer_is_freed_after_the_work_queued_in_scopes),
      ENTRY(resources_are_made_once_may_nest_and_are_destroyed_at_close),
      ENTRY(each_gpu_has_its_own_scratch_and_resources),
      ENTRY(a_warm_scope_asks_the_driver_for_no_memory),
      ENTRY(spare_scratch_gives_way_when_the_gpu_is_full),
      ENTRY(a_put_returns_at_once_and_sends_what_earlier_work_wrote),
      ENTRY(a_get_starts_at_once_but_writes_only_after_earlier_work),
      ENTRY(a_failed_get_is_known_at_the_join),
      ENTRY(a_capturing_stream_is_refused_and_its_graph_is_unharmed));
