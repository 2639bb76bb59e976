/* The rate of CRCs on the first GPU, with their launches and joins. The CPU confirms each value. */
#include <inttypes.h>
#include <stdio.h>

#include "common/common.h"
#include "objlane.h"

#define BLOCK (64 * MIB + 8)
#define TURNS 5

static objlane_client *client;

static void check(objlane_status status)
{
    if (status != OBJLANE_OK)
        fail("%s", objlane_last_error());
}

/* The device holds `count` copies of the block. */
static void measure(objlane_checksum kind, const char *name, const void *block, const char *device,
                    uint64_t count)
{
    uint64_t of_block = 0;
    uint64_t expected = 0;
    check(objlane_checksum_memory(client, kind, block, BLOCK, &of_block));
    for (uint64_t i = 0; i < count; i++)
        expected = objlane_checksum_join(kind, expected, of_block, BLOCK);
    double start = 0;
    for (int turn = 0; turn <= TURNS; turn++) {
        uint64_t value = 0;
        check(objlane_checksum_memory(client, kind, device, count * BLOCK, &value));
        if (value != expected)
            fail("the GPU's %s is %" PRIx64 ", and the CPU's %" PRIx64, name, value, expected);
        if (turn == 0)
            start = now();
    }
    double seconds = (now() - start) / TURNS;
    printf("%-10s %6" PRIu64 " MiB %9.3f ms %8.1f GB/s\n", name, count * BLOCK / MIB, seconds * 1e3,
           (double)(count * BLOCK) / seconds / 1e9);
}

/* size=BYTES is about the larger of the two lengths, by default 8 GiB. */
int main(int count, char **arguments)
{
    read_arguments(count, arguments);
    uint64_t size = number_setting("size");
    uint64_t blocks = size == 0 ? 128 : size / BLOCK + 2;
    objlane_buffer_options options = {.struct_size = sizeof options,
                                      .memory_kind = OBJLANE_MEMORY_DEVICE};
    objlane_buffer_info info = {.struct_size = sizeof info};
    objlane_buffer *buffer = NULL;
    check(objlane_open(NULL, &client));
    check(objlane_buffer_allocate(client, blocks * BLOCK + 1, &options, &buffer));
    check(objlane_buffer_describe(buffer, &info));
    char *device = (char *)info.data + 1;
    objlane_span block = {allocate_large(BLOCK), BLOCK};
    make_data(block.memory, 0, BLOCK);
    for (uint64_t i = 0; i < blocks; i++)
        check(objlane_copy(client, &(objlane_span){device + i * BLOCK, BLOCK}, 1, &block, 1, NULL,
                           NULL));
    const uint64_t lengths[] = {2, blocks};
    for (int i = 0; i < 2; i++) {
        measure(OBJLANE_CHECKSUM_CRC64NVME, "CRC64NVME", block.memory, device, lengths[i]);
        measure(OBJLANE_CHECKSUM_CRC32C, "CRC32C", block.memory, device, lengths[i]);
        measure(OBJLANE_CHECKSUM_CRC32, "CRC32", block.memory, device, lengths[i]);
    }
    objlane_buffer_release(buffer);
    objlane_close(client);
    return 0;
}
