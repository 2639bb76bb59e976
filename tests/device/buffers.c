#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

#define BLOCKING ((objlane_copy_options){0})

static objlane_buffer_info describe(const objlane_buffer *buffer)
{
    objlane_buffer_info info = {.struct_size = sizeof info};
    assert_ok(objlane_buffer_describe(buffer, &info));
    return info;
}

static objlane_buffer_info register_and_describe(void *memory, uint64_t size)
{
    objlane_buffer *buffer = NULL;
    assert_ok(objlane_buffer_register(client, memory, size, NULL, &buffer));
    objlane_buffer_info info = describe(buffer);
    objlane_buffer_release(buffer);
    return info;
}

TEST(allocations_are_aligned_zeroed_and_described)
{
    const uint64_t sizes[] = {0, 1, 70001, 70001}; /* the last may reuse memory that was written */
    for (objlane_memory_kind memory = 0; memory <= OBJLANE_MEMORY_DEVICE; memory++) {
        for (size_t i = 0; i < OL_COUNT_OF(sizes); i++) {
            objlane_buffer *buffer = NULL;
            char *data = allocate_buffer(memory, sizes[i], OBJLANE_BUFFER_ZEROED, &buffer);
            objlane_buffer_info info = describe(buffer);
            assert_true(data && (uintptr_t)data % 256 == 0);
            assert_int_equal(info.size, sizes[i]);
            assert_int_equal(info.memory_kind, memory);
            assert_int_equal(info.device, memory == OBJLANE_MEMORY_DEVICE ? 0 : -1);
            assert_holds(data, filled(0, sizes[i] + 1), sizes[i]);
            assert_ok(objlane_fill(client, &(objlane_span){data, sizes[i]}, 1, 7, NULL));
            objlane_buffer_release(buffer);
        }
    }
}

TEST(registered_memory_is_described_and_stays_the_callers)
{
    const objlane_memory_kind expected[KIND_COUNT] = {OBJLANE_MEMORY_HOST, OBJLANE_MEMORY_PINNED,
                                                      OBJLANE_MEMORY_DEVICE, OBJLANE_MEMORY_PINNED,
                                                      OBJLANE_MEMORY_DEVICE};
    for (memory_kind kind = 0; kind < KIND_COUNT; kind++) {
        char *memory = new_pattern(kind, 8192, 1);
        objlane_buffer_info info = register_and_describe(memory + 3, 5000);
        assert_ptr_equal(info.data, memory + 3);
        assert_int_equal(info.size, 5000);
        assert_int_equal(info.memory_kind, expected[kind]);
        assert_holds(memory, new_pattern(PAGEABLE, 8192, 1), 8192);
    }
}

TEST(bad_requests_are_errors)
{
    objlane_buffer *buffer = NULL;
    char *device = new_memory(DEVICE, 4 * OL_MIB);
    objlane_buffer_options options = {.struct_size = sizeof options};
    for (options.memory_kind = 0; options.memory_kind <= OBJLANE_MEMORY_DEVICE;
         options.memory_kind++)
        assert_status(objlane_buffer_allocate(client, UINT64_MAX, &options, &buffer),
                      OBJLANE_ERR_NO_MEMORY, "cannot allocate");
    assert_status(objlane_buffer_allocate(client, 1, &options, &buffer), OBJLANE_ERR_INVALID,
                  "kind");
    options = (objlane_buffer_options){
        .struct_size = sizeof options, .memory_kind = OBJLANE_MEMORY_DEVICE, .device = 99};
    assert_status(objlane_buffer_allocate(client, 1, &options, &buffer), OBJLANE_ERR_INVALID,
                  "no cuda:99");
    options.reserved = 1;
    assert_status(objlane_buffer_allocate(client, 1, &options, &buffer), OBJLANE_ERR_INVALID,
                  "reserved");
    options.reserved = 0;
    options.flags = 1U << 9;
    assert_status(objlane_buffer_allocate(client, 1, &options, &buffer), OBJLANE_ERR_INVALID,
                  "flags");
    assert_status(objlane_buffer_allocate(NULL, 1, NULL, &buffer), OBJLANE_ERR_INVALID, "");
    assert_status(objlane_buffer_allocate(client, 1, NULL, NULL), OBJLANE_ERR_INVALID, "NULL");
    assert_status(objlane_buffer_register(client, NULL, 1, NULL, &buffer), OBJLANE_ERR_INVALID,
                  "NULL");
    assert_status(objlane_buffer_register(client, device, UINT64_MAX, NULL, &buffer),
                  OBJLANE_ERR_INVALID, "overflow");
    assert_status(objlane_buffer_register(client, device + 1, 4 * OL_MIB, NULL, &buffer),
                  OBJLANE_ERR_RANGE, "past the end");
    assert_null(buffer);

    assert_ok(objlane_buffer_register(client, device + 100, 100, NULL, &buffer));
    assert_status(objlane_buffer_register(client, device, 101, NULL, &buffer), OBJLANE_ERR_INVALID,
                  "overlap");
    assert_status(copy_one(device + 150, filled(1, 51), 51, BLOCKING), OBJLANE_ERR_RANGE,
                  "buffer of 100 bytes");
    assert_ok(objlane_buffer_register(client, device, 100, NULL, &buffer));
}

TEST(a_read_only_buffer_is_never_written)
{
    char *bytes = new_pattern(PAGEABLE, 1000, 1);
    char *device = new_pattern(DEVICE, 1000, 1);
    const char *url = new_object(FILES, "other", filled(9, 500), 500);
    objlane_buffer_options options = {.struct_size = sizeof options,
                                      .flags = OBJLANE_BUFFER_READ_ONLY};
    objlane_buffer *buffer = NULL;
    assert_ok(objlane_buffer_register(client, device + 400, 600, &options, &buffer));
    for (char *start = device; start <= device + 400; start += 400) {
        objlane_extent extent = {0, 500, start};
        assert_status(copy_one(start, bytes, 500, BLOCKING), OBJLANE_ERR_INVALID, "read-only");
        assert_status(objlane_fill(client, &(objlane_span){start, 500}, 1, 0, NULL),
                      OBJLANE_ERR_INVALID, "read-only");
        assert_status(objlane_get(client, url, &extent, 1, NULL, NULL), OBJLANE_ERR_INVALID,
                      "read-only");
    }
    assert_holds(device, bytes, 1000);
    assert_object(new_object(FILES, "read-only", device + 400, 600), bytes + 400, 600);
}

TEST(queued_copies_and_operations_keep_buffers_alive)
{
    char *bytes = new_pattern(PAGEABLE, OL_MIB, 1);
    char *result = new_memory(DEVICE, OL_MIB);
    const char *url = url_of(FILES, "kept");
    for (objlane_memory_kind memory = OBJLANE_MEMORY_PINNED; memory <= OBJLANE_MEMORY_DEVICE;
         memory++) {
        objlane_buffer *copied = NULL;
        objlane_buffer *stored = NULL;
        char *first = allocate_buffer(memory, OL_MIB, 0, &copied);
        char *second = allocate_buffer(memory, OL_MIB, 0, &stored);
        write_memory(first, bytes, OL_MIB);
        write_memory(second, bytes, OL_MIB);
        gate held = hold(stream);
        assert_ok(copy_one(result, first, OL_MIB, (objlane_copy_options){.stream = stream}));
        objlane_operation *put =
            start_put(url, second, OL_MIB, (objlane_request){.stream = stream});
        objlane_buffer_release(copied);
        objlane_buffer_release(stored);
        (void)allocate_buffer(OBJLANE_MEMORY_PINNED, OL_MIB, OBJLANE_BUFFER_ZEROED, NULL);
        let_go(held);
        assert_ok(join(put));
        assert_cuda(cu.cuStreamSynchronize(stream));
        assert_holds(result, bytes, OL_MIB);
        assert_object(url, bytes, OL_MIB);
    }
}

TEST(a_release_returns_the_memory_and_waits_for_no_stream)
{
    size_t before = 0;
    size_t after = 0;
    size_t total = 0;
    objlane_buffer *device = NULL;
    objlane_buffer *pinned = NULL;
    (void)allocate_buffer(OBJLANE_MEMORY_DEVICE, OL_GIB, 0, &device);
    (void)allocate_buffer(OBJLANE_MEMORY_PINNED, OL_MIB, 0, &pinned);
    assert_cuda(cu.cuMemGetInfo(&before, &total));
    gate held = hold(stream);
    objlane_buffer_release(device);
    objlane_buffer_release(pinned);
    let_go(held);
    assert_cuda(cu.cuMemGetInfo(&after, &total));
    assert_true(after >= before + OL_GIB / 2);
}

static void round_trip_through(char *device, size_t size)
{
    char *bytes = new_pattern(PAGEABLE, size, 3);
    objlane_result result = {.struct_size = sizeof result};
    const char *url = new_object(FILES, "in", bytes, size);
    assert_int_equal(register_and_describe(device, size).device, 0);
    assert_ok(objlane_get(client, url, &(objlane_extent){0, size, device}, 1, NULL, &result));
    assert_int_equal(result.staged_bytes, size);
    assert_holds(device, bytes, size);
    assert_object(new_object(FILES, "out", device, size), bytes, size);
}

TEST(pool_and_managed_memory_work)
{
    CUdeviceptr pooled = 0;
    assert_cuda(cu.cuMemAllocAsync(&pooled, 3 * OL_MIB, stream));
    assert_cuda(cu.cuStreamSynchronize(stream));
    round_trip_through(ol_cuda_pointer(pooled), 3 * OL_MIB);
    assert_cuda(cu.cuMemFreeAsync(pooled, stream));
    round_trip_through(new_memory(MANAGED, 3 * OL_MIB), 3 * OL_MIB);
}

/* As in PyTorch's expandable segments. */
TEST(an_array_may_span_mappings_of_a_reserved_range)
{
    const size_t page = 2 * OL_MIB;
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr range = 0;
    assert_cuda(cu.cuMemAddressReserve(&range, 8 * page, 0, 0, 0));
    for (size_t i = 0; i < 3; i++) {
        CUmemGenericAllocationHandle handle = 0;
        assert_cuda(cu.cuMemCreate(&handle, page, &properties, 0));
        assert_cuda(cu.cuMemMap(range + i * page, page, 0, handle, 0));
        assert_cuda(cu.cuMemRelease(handle));
    }
    assert_cuda(cu.cuMemSetAccess(range, 3 * page, &access, 1));
    round_trip_through(ol_cuda_pointer(range + 512), 3 * page - 512);
    objlane_buffer *buffer = NULL;
    assert_status(
        objlane_buffer_register(client, ol_cuda_pointer(range), 3 * page + 1, NULL, &buffer),
        OBJLANE_ERR_RANGE, "past the end");
    for (size_t i = 0; i < 3; i++)
        assert_cuda(cu.cuMemUnmap(range + i * page, page));
    assert_cuda(cu.cuMemAddressFree(range, 8 * page));
}

static void *copy_along(void *memory)
{
    char **chain = memory;
    CUcontext context = NULL;
    for (memory_kind kind = 1; kind < KIND_COUNT; kind++) {
        if (copy_one(chain[kind], chain[kind - 1], 4096, BLOCKING) != OBJLANE_OK)
            return strdup(objlane_last_error());
    }
    return cu.cuCtxGetCurrent(&context) || context ? strdup("a context was left current") : NULL;
}

TEST(a_thread_without_a_context_can_copy)
{
    char *chain[KIND_COUNT];
    for (memory_kind kind = 0; kind < KIND_COUNT; kind++)
        chain[kind] = new_pattern(kind, 4096, kind);
    pthread_t thread;
    void *complaint = NULL;
    assert_int_equal(pthread_create(&thread, NULL, copy_along, (void *)chain), 0);
    pthread_join(thread, &complaint);
    assert_string_equal(complaint ? complaint : "", "");
    assert_holds(chain[KIND_COUNT - 1], chain[0], 4096);
}

/* Returns the number of the first step that went wrong. */
static int live_as_a_child(objlane_buffer *inherited, char *device)
{
    char from[] = "host";
    char to[] = "....";
    objlane_scope *scope = NULL;
    objlane_buffer_release(inherited);
    if (copy_one(to, from, 4, BLOCKING) != OBJLANE_ERR_FORKED)
        return 1;
    if (objlane_open(NULL, &client) != OBJLANE_OK)
        return 2;
    if (copy_one(to, from, 4, BLOCKING) != OBJLANE_OK || strcmp(to, from) != 0)
        return 3;
    if (copy_one(device, from, 4, BLOCKING) != OBJLANE_ERR_FORKED)
        return 4;
    return objlane_scope_begin(client, 0, NULL, &scope) == OBJLANE_ERR_FORKED ? 0 : 5;
}

TEST(a_forked_child_has_host_memory_and_clear_errors)
{
#ifdef __SANITIZE_THREAD__
    skip(); /* it ends a child that starts threads */
#endif
    need_full_run();
    objlane_buffer *buffer = NULL;
    char *device = allocate_buffer(OBJLANE_MEMORY_DEVICE, 4096, OBJLANE_BUFFER_ZEROED, &buffer);
    pid_t child = fork();
    if (child == 0) {
        alarm(30);
        _exit(live_as_a_child(buffer, device));
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    assert_holds(device, filled(0, 4096), 4096);
}

GROUP(buffers, ENTRY(allocations_are_aligned_zeroed_and_described),
      ENTRY(registered_memory_is_described_and_stays_the_callers), ENTRY(bad_requests_are_errors),
      ENTRY(a_read_only_buffer_is_never_written),
      ENTRY(queued_copies_and_operations_keep_buffers_alive),
      ENTRY(a_release_returns_the_memory_and_waits_for_no_stream),
      ENTRY(pool_and_managed_memory_work), ENTRY(an_array_may_span_mappings_of_a_reserved_range),
      ENTRY(a_thread_without_a_context_can_copy),
      ENTRY(a_forked_child_has_host_memory_and_clear_errors));
