/* What a caller does that deadlocks a library which parks streams. The watchdog catches a hang. */
#include "harness.h"

#define SIZE (6 * OL_MIB)

/* Runs a get and a put in a busy scope through each store, with `disturb` called meanwhile. */
static void transfer_while(void (*disturb)(void))
{
    need_full_run();
    char *bytes = new_pattern(PAGEABLE, SIZE, 1);
    for (store_kind store = 0; store < STORE_COUNT; store++) {
        const char *in = new_object(store, "hazard-in", bytes, SIZE);
        const char *out = url_of(store, "hazard-out");
        objlane_scope *scope = NULL;
        void *fetched = NULL;
        void *computed = NULL;
        assert_ok(objlane_scope_begin(client, 0, stream, &scope));
        keep_busy(stream, 40);
        assert_ok(objlane_scope_scratch(scope, SIZE, &fetched));
        assert_ok(objlane_scope_scratch(scope, SIZE, &computed));
        queue_fill(stream, computed, 6, SIZE);
        objlane_request request = {.scope = scope};
        objlane_operation *both[] = {start_get(in, fetched, SIZE, request),
                                     start_put(out, computed, SIZE, request)};
        for (size_t i = 0; i < OL_COUNT_OF(both); i++) {
            do
                disturb();
            while (objlane_wait(both[i], 5, NULL) == OBJLANE_PENDING);
            assert_ok(join(both[i]));
        }
        queue_copy(stream, computed, fetched, SIZE);
        assert_ok(objlane_scope_synchronize(scope));
        assert_holds(computed, bytes, SIZE);
        assert_object(out, filled(6, SIZE), SIZE);
        assert_ok(objlane_scope_end(scope));
    }
}

static void free_device_memory(void)
{
    CUdeviceptr address = 0;
    assert_cuda(cu.cuMemAlloc(&address, 4 * OL_MIB));
    assert_cuda(cu.cuMemFree(address));
}

static void allocate_pinned_memory(void)
{
    void *memory = NULL;
    assert_cuda(cu.cuMemHostAlloc(&memory, 4 * OL_MIB, 0));
    assert_cuda(cu.cuMemFreeHost(memory));
}

static void launch_first_time_kernel(void)
{
    launch_new_kernel(stream);
}

static CUstream crowd[40];
static char *crowd_memory;
static unsigned crowd_rounds;

static void keep_the_crowd_busy(void)
{
    if (crowd_rounds == 20 || cu.cuStreamQuery(crowd[0]) == CUDA_ERROR_NOT_READY)
        return;
    crowd_rounds++;
    for (size_t i = 0; i < OL_COUNT_OF(crowd); i++) {
        keep_busy(crowd[i], 10);
        queue_fill(crowd[i], crowd_memory + i * 256, 1, 256);
    }
}

TEST(while_the_caller_frees_device_memory)
{
    transfer_while(free_device_memory);
}

TEST(while_the_caller_allocates_pinned_memory)
{
    transfer_while(allocate_pinned_memory);
}

TEST(while_the_caller_launches_first_time_kernels)
{
    transfer_while(launch_first_time_kernel);
}

TEST(while_forty_streams_are_busy)
{
    crowd_memory = new_memory(DEVICE, OL_COUNT_OF(crowd) * 256);
    for (size_t i = 0; i < OL_COUNT_OF(crowd); i++)
        crowd[i] = new_stream();
    transfer_while(keep_the_crowd_busy);
}

TEST(one_callers_held_stream_delays_no_other_callers_transfers)
{
    /* With one hardware queue the GPU itself may run the streams in turn. */
    if (getenv("CUDA_DEVICE_MAX_CONNECTIONS"))
        skip();
    char *bytes = new_pattern(PAGEABLE, SIZE, 1);
    char *waiting = new_pattern(DEVICE, 2 * SIZE, 2);
    char *device = new_memory(DEVICE, SIZE);
    CUstream other = new_stream();
    for (store_kind store = 0; store < STORE_COUNT; store++) {
        const char *url = new_object(store, "shared", bytes, SIZE);
        const char *out = url_of(store, "other-caller");
        objlane_operation *stuck[16];
        gate held = hold(stream);
        stuck[0] = start_put(url_of(store, "stuck"), waiting + SIZE, SIZE,
                             (objlane_request){.stream = stream});
        for (size_t i = 1; i < OL_COUNT_OF(stuck); i++)
            stuck[i] = start_get(url, waiting + i * SIZE / 16, SIZE / 16,
                                 (objlane_request){.stream = stream});
        keep_busy(other, 1);
        assert_ok(join(start_get(url, device, SIZE, (objlane_request){.stream = other})));
        assert_ok(join(start_put(out, device, SIZE, (objlane_request){0})));
        let_go(held);
        for (size_t i = 0; i < OL_COUNT_OF(stuck); i++)
            assert_ok(join(stuck[i]));
        assert_object(out, bytes, SIZE);
        assert_holds(waiting + SIZE / 16, bytes, SIZE / 16);
    }
}

GROUP(hazards, ENTRY(while_the_caller_frees_device_memory),
      ENTRY(while_the_caller_allocates_pinned_memory),
      ENTRY(while_the_caller_launches_first_time_kernels), ENTRY(while_forty_streams_are_busy),
      ENTRY(one_callers_held_stream_delays_no_other_callers_transfers));
