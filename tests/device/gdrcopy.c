/* On the stand-in libgdrapi, which aborts on a wrong alignment or order of calls. */
#include <errno.h>

#include "harness.h"

#define BLOCKING ((objlane_copy_options){0})
#define QUEUED ((objlane_copy_options){.stream = stream})

static void use_back_end(const char *name)
{
    need_standin();
    assert_non_null(load_standin("gdrcopy/libgdrapi.so.2"));
    reopen((objlane_options){0});
    setenv("STANDIN_GDRCOPY", name, 1);
}

static void assert_probe(bool available, const char *words)
{
    objlane_capability capability = {.struct_size = sizeof capability};
    assert_ok(objlane_probe(client, OBJLANE_FEATURE_GDRCOPY, &capability));
    assert_int_equal(capability.available, available);
    if (!strstr(capability.detail, words))
        fail_msg("\"%s\" lacks \"%s\"", capability.detail, words);
}

static objlane_buffer *register_buffer(void *memory, uint64_t size, bool is_mapped)
{
    objlane_buffer *buffer = NULL;
    objlane_buffer_info info = {.struct_size = sizeof info};
    assert_ok(objlane_buffer_register(client, memory, size, NULL, &buffer));
    assert_ok(objlane_buffer_describe(buffer, &info));
    assert_int_equal(info.gdrcopy, is_mapped);
    return buffer;
}

static void assert_path(void *to, void *from, size_t size, bool by_gdrcopy)
{
    objlane_counters before = counters();
    char *bytes = new_pattern(PAGEABLE, size, before.cuda_copies + before.gdrcopy_copies);
    write_memory(from, bytes, size);
    assert_ok(copy_one(to, from, size, BLOCKING));
    assert_holds(to, bytes, size);
    assert_int_equal(counters().gdrcopy_copies - before.gdrcopy_copies, by_gdrcopy);
    assert_int_equal(counters().cuda_copies - before.cuda_copies, !by_gdrcopy);
}

TEST(without_a_back_end_copies_use_cuda_and_the_probe_says_why)
{
    use_back_end("none");
    assert_probe(false, "gdrdrv");
    assert_path(allocate_buffer(OBJLANE_MEMORY_DEVICE, 64, 0, NULL), filled(0, 64), 64, false);
}

TEST(the_path_follows_direction_and_size_on_either_back_end)
{
    const char *const back_ends[] = {"gdrdrv", "dma-buf"};
    for (size_t i = 0; i < OL_COUNT_OF(back_ends); i++) {
        use_back_end(back_ends[i]);
        assert_probe(true, back_ends[i]);
        char *host = new_memory(PAGEABLE, OL_MIB);
        char *plain = new_memory(DEVICE, OL_MIB);
        char *mapped = plain + 70001;
        (void)register_buffer(mapped, 200003, true);
        assert_path(mapped, host, 64 * OL_KIB, true);
        assert_path(mapped, host, 64 * OL_KIB + 1, false);
        assert_path(host, mapped + 200003 - 2 * OL_KIB, 2 * OL_KIB, true);
        assert_path(host, mapped, 2 * OL_KIB + 1, false);
        assert_path(mapped + 200002, host, 1, true);
        assert_path(plain, host, 8, false);
        assert_path(mapped, plain, 8, false);
        assert_path(allocate_buffer(OBJLANE_MEMORY_DEVICE, 100, 0, NULL), host, 100, true);
        (void)register_buffer(new_memory(MANAGED, 4096), 4096, false);
        assert_int_equal(warnings, 0);
    }
}

TEST(it_does_not_overtake_queued_work)
{
    use_back_end("gdrdrv");
    char *mapped = allocate_buffer(OBJLANE_MEMORY_DEVICE, 64, 0, NULL);
    char *found = filled(0, 64);
    gate held = hold(stream);
    queue_fill(stream, mapped, 1, 64);
    assert_ok(copy_one(mapped, filled(2, 64), 64, QUEUED));
    assert_int_equal(counters().gdrcopy_copies, 0);
    let_go(held);
    assert_cuda(cu.cuStreamSynchronize(stream));
    assert_ok(copy_one(found, mapped, 64, QUEUED));
    assert_int_equal(counters().gdrcopy_copies, 1);
    assert_memory_equal(found, filled(2, 64), 64);

    keep_busy(stream, 200);
    queue_fill(stream, mapped, 3, 64);
    assert_ok(copy_one(found, mapped, 64, QUEUED));
    assert_memory_equal(found, filled(3, 64), 64);
}

TEST(a_failed_mapping_is_rolled_back_and_reported)
{
    const char *const symbols[] = {"cuPointerSetAttribute", "gdr_pin_buffer", "gdr_map",
                                   "gdr_get_info_v2"};
    use_back_end("gdrdrv");
    assert_probe(true, "");
    for (size_t i = 0; i < OL_COUNT_OF(symbols); i++) {
        char *device = new_memory(DEVICE, 64);
        int64_t objects = control.standin_live_objects();
        control.standin_fail(symbols[i], 0, 1, ENOMEM);
        (void)register_buffer(device, 64, false);
        assert_int_equal(control.standin_live_objects(), objects);
        assert_int_equal(warnings, i + 1);
        assert_path(device, filled(0, 64), 64, false);
    }
}

TEST(a_failed_unmap_still_unpins)
{
    use_back_end("gdrdrv");
    objlane_buffer *buffer = register_buffer(new_memory(DEVICE, 64), 64, true);
    uint64_t unpins = control.standin_calls("gdr_unpin_buffer");
    control.standin_fail("gdr_unmap", 0, 1, EINVAL);
    objlane_buffer_release(buffer);
    assert_int_equal(control.standin_calls("gdr_unpin_buffer"), unpins + 1);
    assert_int_equal(warnings, 1);
}

TEST(a_failed_copy_is_an_error)
{
    use_back_end("gdrdrv");
    char *mapped = allocate_buffer(OBJLANE_MEMORY_DEVICE, 64, 0, NULL);
    control.standin_fail("gdr_copy_to_mapping", 0, 1, EINVAL);
    assert_status(copy_one(mapped, filled(0, 8), 8, BLOCKING), OBJLANE_ERR_DEVICE, "cannot write");
    control.standin_fail("gdr_copy_from_mapping", 0, 1, EINVAL);
    assert_status(copy_one(filled(0, 8), mapped, 8, BLOCKING), OBJLANE_ERR_DEVICE, "cannot read");
}

GROUP(gdrcopy, ENTRY(without_a_back_end_copies_use_cuda_and_the_probe_says_why),
      ENTRY(the_path_follows_direction_and_size_on_either_back_end),
      ENTRY(it_does_not_overtake_queued_work), ENTRY(a_failed_mapping_is_rolled_back_and_reported),
      ENTRY(a_failed_unmap_still_unpins), ENTRY(a_failed_copy_is_an_error));
