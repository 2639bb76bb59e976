/* CRC64NVME in each way that this build has. The rest of the library uses base/crc.h. */
#ifndef OL_BASE_CRC64_H
#define OL_BASE_CRC64_H

#include <stddef.h>
#include <stdint.h>

/* Bit-reversed, like every polynomial here: the highest bit stands for x^0. */
#define OL_CRC64_POLYNOMIAL UINT64_C(0x9a6c9329ac4bc9b5)

typedef struct ol_crc64_variant {
    const char *name;
    uint64_t (*update)(uint64_t crc, const unsigned char *data, uint64_t length);
} ol_crc64_variant;

/* Those that this CPU runs, the preferred one first. There is always one. */
const ol_crc64_variant *ol_crc64_variants(size_t *count);

/* `value` times x, modulo the polynomial. */
static inline uint64_t ol_crc_times_x(uint64_t value, uint64_t polynomial)
{
    return (value >> 1) ^ (polynomial & (0 - (value & 1)));
}

#endif
