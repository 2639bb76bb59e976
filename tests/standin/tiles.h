/* Runs the CRC kernel's own steps on the CPU, thread by thread. */
#ifndef STANDIN_TILES_H
#define STANDIN_TILES_H

#include "memory/crc_tiles.h"

/* Last thread first, since a GPU promises no order within a step. */
static inline uint64_t run_tile(const ol_tile *tile, const ol_tile_constants *constants)
{
    ol_tile_block block;
    for (unsigned thread = OL_TILE_THREADS; thread-- > 0;)
        ol_tile_make_table(&block, constants, thread);
    for (unsigned thread = OL_TILE_THREADS; thread-- > 0;)
        ol_tile_fold_rows(&block, tile, thread);
    for (int level = OL_TILE_LEVELS - 1; level >= 0; level--) {
        for (unsigned thread = OL_TILE_THREADS; thread-- > 0;)
            ol_tile_halve(&block, constants, level, thread);
    }
    return ol_tile_value(&block, constants);
}

#endif
