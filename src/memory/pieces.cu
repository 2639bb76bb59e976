/* Copies or fills thousands of small pieces in one launch, which a copy engine does one by one. */
#include "pieces.h"

template <typename Word>
__device__ static void move_words(char *to, const char *from, uint32_t count, Word fill)
{
#pragma unroll 4
    for (uint32_t i = threadIdx.x; i < count; i += OL_PIECES_THREADS)
        reinterpret_cast<Word *>(to)[i] = from ? reinterpret_cast<const Word *>(from)[i] : fill;
}

/* Bytes up to the first aligned word, then words, then the bytes that are left. */
template <typename Word>
__device__ static void move(const ol_table_entry &piece, Word fill_word, uint8_t fill)
{
    uint32_t head = min(piece.length, uint32_t(-uintptr_t(piece.to) % sizeof(Word)));
    uint32_t words = (piece.length - head) / sizeof(Word);
    uint32_t tail = head + words * sizeof(Word);
    move_words(piece.to, piece.from, head, fill);
    move_words(piece.to + head, piece.from ? piece.from + head : nullptr, words, fill_word);
    move_words(piece.to + tail, piece.from ? piece.from + tail : nullptr, piece.length - tail,
               fill);
}

extern "C" __global__ void __launch_bounds__(OL_PIECES_THREADS)
    objlane_move_pieces(const ol_table_entry *table, uint32_t fill)
{
    /* The entry crosses the bus once, not once for each warp. */
    __shared__ ol_table_entry shared;
    if (threadIdx.x < sizeof shared / sizeof(uint64_t))
        reinterpret_cast<uint64_t *>(&shared)[threadIdx.x] =
            reinterpret_cast<const uint64_t *>(&table[blockIdx.x])[threadIdx.x];
    __syncthreads();
    const ol_table_entry piece = shared;
    if (piece.is_queued)
        return;

    uintptr_t skew = piece.from ? uintptr_t(piece.to) ^ uintptr_t(piece.from) : 0;
    uint32_t word = fill * 0x01010101U;
    if (skew % sizeof(uint4) == 0)
        move(piece, make_uint4(word, word, word, word), fill);
    else if (skew % sizeof(uint32_t) == 0)
        move(piece, word, fill);
    else
        move(piece, uint8_t(fill), fill);
}
