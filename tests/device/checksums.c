/* Checksums that the GPU computes, held against the CPU's. */
#include <inttypes.h>
#include <stdio.h>

#include "harness.h"

/* Just enough for a get to leave its checksum to the GPU. */
#define LARGE (129 * OL_MIB + 5)
#define HEADER 1001

static const objlane_checksum kinds[] = {OBJLANE_CHECKSUM_CRC64NVME, OBJLANE_CHECKSUM_CRC32C,
                                         OBJLANE_CHECKSUM_CRC32};
static const char *const kind_names[] = {"CRC64NVME", "CRC32C", "CRC32"};

static uint64_t crc_of(objlane_checksum kind, const char *memory, uint64_t length)
{
    uint64_t value = 0;
    assert_ok(objlane_checksum_memory(client, kind, memory, length, &value));
    return value;
}

static uint64_t launches(void)
{
    return suite.is_real ? 0 : control.standin_calls("cuLaunchKernel");
}

static void assert_launched_since(uint64_t before)
{
    if (!suite.is_real)
        assert_int_equal(launches() > before, suite.has_kernel);
}

TEST(the_gpus_crc_is_the_cpus)
{
    const size_t extras[] = {0, 1, 15, 16, 17, 8191, 8192, 8209, OL_MIB - 1, OL_MIB + 33};
    const size_t skews[] = {0, 1, 8, 15};
    size_t size = 3 * OL_MIB;
    char *bytes = new_pattern(PAGEABLE, size, 1);
    char *device = new_pattern(DEVICE, size, 1);
    for (size_t i = 0; i < OL_COUNT_OF(extras) * OL_COUNT_OF(skews); i++) {
        objlane_checksum kind = kinds[i % OL_COUNT_OF(kinds)];
        size_t length = OL_MIB + extras[i / OL_COUNT_OF(skews)];
        size_t skew = skews[i % OL_COUNT_OF(skews)];
        uint64_t before = launches();
        assert_int_equal(crc_of(kind, device + skew, length), crc_of(kind, bytes + skew, length));
        assert_launched_since(before);
    }
}

TEST(a_checksum_waits_for_no_other_stream)
{
    need_full_run();
    char *device = new_pattern(DEVICE, 2 * OL_MIB, 1);
    uint64_t expected = crc_of(kinds[0], new_pattern(PAGEABLE, 2 * OL_MIB, 1), 2 * OL_MIB);
    gate held = hold(stream);
    assert_int_equal(crc_of(kinds[0], device, 2 * OL_MIB), expected);
    let_go(held);
}

/* A header on the host, then odd tensors, last first on the device, with room to spare. */
static objlane_status get_tensors(const char *url, char *device, objlane_checksum asked,
                                  objlane_result *result)
{
    objlane_extent extents[101] = {{0, HEADER, new_memory(PAGEABLE, HEADER)}};
    size_t length = LARGE / 98;
    for (size_t i = 0; i < 100; i++)
        extents[i + 1] = (objlane_extent){HEADER + i * length, length, device + (99 - i) * length};
    objlane_request request = {
        .struct_size = sizeof request, .flags = OBJLANE_WHOLE_OBJECT, .checksum = asked};
    *result = (objlane_result){.struct_size = sizeof *result};
    return objlane_get(client, url, extents, OL_COUNT_OF(extents), &request, result);
}

/* The server gives the object "large" under such a name, with the checksum that the name states. */
static const char *url_with_crc(size_t kind, uint64_t crc, const char *state)
{
    char key[64];
    (void)snprintf(key, sizeof key, "large-%s-%" PRIx64 "-%s", kind_names[kind], crc, state);
    return url_of(HTTP, key);
}

TEST(a_large_get_is_verified_where_it_landed)
{
    need_full_run();
    char *bytes = new_pattern(PAGEABLE, LARGE, 2);
    char *device = new_memory(DEVICE, LARGE + 4 * OL_MIB);
    objlane_result result;
    new_object(HTTP, "large", bytes, LARGE);
    for (size_t kind = 0; kind < OL_COUNT_OF(kinds); kind++) {
        uint64_t crc = crc_of(kinds[kind], bytes, LARGE);
        uint64_t before = launches();
        /* Once, the caller also asks for another kind than the store has. */
        objlane_checksum asked = kind == 2 ? kinds[0] : OBJLANE_CHECKSUM_DEFAULT;
        assert_ok(get_tensors(url_with_crc(kind, crc, "sound"), device, asked, &result));
        assert_launched_since(before);
        assert_true(result.verified);
        assert_int_equal(result.checksum, kinds[kind % 2]);
        assert_int_equal(result.checksum_value, crc_of(result.checksum, bytes, LARGE));
        assert_status(get_tensors(url_with_crc(kind, crc, "damaged"), device,
                                  OBJLANE_CHECKSUM_DEFAULT, &result),
                      OBJLANE_ERR_CORRUPT, kind_names[kind]);
    }
    assert_ok(get_tensors(url_of(HTTP, "large"), device, OBJLANE_CHECKSUM_DEFAULT, &result));
    assert_false(result.verified);
}

static void assert_get_sums(const objlane_extent *extents, size_t count)
{
    char *bytes = new_pattern(PAGEABLE, LARGE, 3);
    objlane_request request = {.struct_size = sizeof request, .checksum = kinds[0]};
    objlane_result result = {.struct_size = sizeof result};
    const char *url = new_object(FILES, "large", bytes, LARGE);
    assert_ok(objlane_get(client, url, extents, count, &request, &result));
    assert_int_equal(result.checksum_value,
                     crc_of(kinds[0], bytes + extents->offset, LARGE - extents->offset));
}

TEST(destinations_that_overlap_raise_no_false_alarm)
{
    need_full_run();
    char *device = new_memory(DEVICE, LARGE);
    size_t half = LARGE / 2;
    assert_get_sums((objlane_extent[]){{0, half, device}, {half, LARGE - half, device + 9}}, 2);
}

TEST(bytes_are_read_back_when_the_launch_fails)
{
    need_standin();
    char *device = new_memory(DEVICE, LARGE);
    uint64_t before = launches();
    control.standin_fail("cuLaunchKernel", 0, suite.has_kernel, CUDA_ERROR_OUT_OF_MEMORY);
    assert_get_sums(&(objlane_extent){7, LARGE - 7, device}, 1);
    assert_launched_since(before);
}

TEST(a_get_can_be_cancelled_while_it_sums)
{
    need_standin();
    if (!suite.has_kernel)
        skip();
    const char *url = new_object(FILES, "large", filled(1, LARGE), LARGE);
    char *device = new_memory(DEVICE, LARGE);
    /* The host's byte makes it two launches. A cancel that comes before the second must count. */
    size_t half = LARGE / 2;
    objlane_extent extents[] = {
        {0, half, device}, {half, 1, filled(0, 1)}, {half + 1, half, device + half}};
    objlane_request request = {.struct_size = sizeof request, .checksum = kinds[0]};
    objlane_operation *operation = NULL;
    uint64_t before = launches();
    assert_ok(objlane_start_get(client, url, extents, 3, &request, &operation));
    while (launches() == before)
        pause_milliseconds(1);
    objlane_cancel(operation);
    uint64_t at_cancel = launches();
    objlane_status status = join(operation);
    assert_true(status == OBJLANE_ERR_CANCELLED || at_cancel == before + 2);
}

GROUP(checksums, ENTRY(a_get_can_be_cancelled_while_it_sums), ENTRY(the_gpus_crc_is_the_cpus),
      ENTRY(a_checksum_waits_for_no_other_stream), ENTRY(a_large_get_is_verified_where_it_landed),
      ENTRY(destinations_that_overlap_raise_no_false_alarm),
      ENTRY(bytes_are_read_back_when_the_launch_fails));
