/* The CRCs of tiles of device memory. */
#include "crc_tiles.h"

extern "C" __global__ void __launch_bounds__(OL_TILE_THREADS)
    objlane_sum_tiles(ol_tile *tiles, const ol_tile_constants constants)
{
    __shared__ ol_tile_block block;
    __shared__ ol_tile tile; /* it crosses the bus once, not once for each warp */
    if (threadIdx.x == OL_TILE_THREADS - 1)
        tile = tiles[blockIdx.x];
    ol_tile_make_table(&block, &constants, threadIdx.x);
    __syncthreads();
    ol_tile_fold_rows(&block, &tile, threadIdx.x);
#pragma unroll
    for (int level = OL_TILE_LEVELS - 1; level >= 0; level--) {
        __syncthreads();
        ol_tile_halve(&block, &constants, level, threadIdx.x);
    }
    if (threadIdx.x == 0)
        tiles[blockIdx.x].value = ol_tile_value(&block, &constants);
}
