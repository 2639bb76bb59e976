/* The CRC kernel's steps, run thread by thread and held against the CPU's routines. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "../standin/tiles.h"
#include "base/crc.h"
#include "base/util.h"

/* Other bytes come before the tile, and its allocation ends with it. */
static void check_tile(size_t skew, size_t length)
{
    unsigned char *memory = NULL;
    assert_int_equal(posix_memalign((void **)&memory, OL_TILE_VECTOR, skew + length), 0);
    for (size_t i = 0; i < skew + length; i++)
        memory[i] = (unsigned char)((i + length) * (i + 7) * UINT64_C(0x9e3779b97f4a7c15) >> 56);
    ol_tile tile = {.memory = memory + skew, .length = length};
    for (objlane_checksum kind = OBJLANE_CHECKSUM_CRC64NVME; kind <= OBJLANE_CHECKSUM_CRC32;
         kind++) {
        uint64_t ones = kind == OBJLANE_CHECKSUM_CRC64NVME ? UINT64_MAX : UINT32_MAX;
        ol_tile_constants constants = ol_tile_constants_of(ol_crc_polynomial(kind));
        assert_int_equal(run_tile(&tile, &constants),
                         ol_crc_update(kind, ones, tile.memory, length) ^ ones);
    }
    free(memory);
}

static void short_tiles_may_lie_anywhere(void **state)
{
    (void)state;
    for (size_t skew = 0; skew < OL_TILE_VECTOR; skew++) {
        for (size_t length = 1; length < OL_TILE_VECTOR; length++)
            check_tile(skew, length);
    }
}

static void long_tiles_may_start_anywhere(void **state)
{
    (void)state;
    const size_t row = OL_TILE_ROW;
    const size_t ends[] = {16,       32,      528,          row - 16,    row,
                           row + 16, 2 * row, 5 * row + 48, OL_TILE_SIZE};
    for (size_t i = 0; i < OL_COUNT_OF(ends); i++) {
        for (size_t skew = 0; skew < OL_TILE_VECTOR; skew++)
            check_tile(skew, ends[i] - skew);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(short_tiles_may_lie_anywhere),
                                       cmocka_unit_test(long_tiles_may_start_anywhere)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
