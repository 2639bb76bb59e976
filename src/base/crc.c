#include "base/crc.h"

#include <isa-l/crc.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <string.h>

#include "base/crc64.h"
#include "base/util.h"

typedef struct algorithm {
    const char *name;
    const char *header;
    size_t bytes;
    uint64_t polynomial;
} algorithm;

static const algorithm algorithms[] = {
    {"CRC64NVME", "x-amz-checksum-crc64nvme", 8, OL_CRC64_POLYNOMIAL},
    {"CRC32C", "x-amz-checksum-crc32c", 4, 0x82f63b78},
    {"CRC32", "x-amz-checksum-crc32", 4, 0xedb88320},
};

/* The default is CRC64NVME. */
static size_t index_of(objlane_checksum kind)
{
    if (kind == OBJLANE_CHECKSUM_CRC32C)
        return 1;
    return kind == OBJLANE_CHECKSUM_CRC32 ? 2 : 0;
}

/* ISA-L's routine takes an int for the length, and leaves the inversions to its caller. */
static uint32_t update_crc32c(uint32_t crc, const unsigned char *data, size_t length)
{
    while (length > 0) {
        size_t piece = ol_min(length, OL_GIB);
        crc = ~crc32_iscsi((unsigned char *)data, (int)piece, ~crc);
        data += piece;
        length -= piece;
    }
    return crc;
}

uint64_t ol_crc_update(objlane_checksum kind, uint64_t crc, const void *data, size_t length)
{
    if (length == 0)
        return crc;
    if (kind == OBJLANE_CHECKSUM_CRC32C)
        return update_crc32c((uint32_t)crc, data, length);
    if (kind == OBJLANE_CHECKSUM_CRC32)
        return crc32_gzip_refl((uint32_t)crc, data, length);
    size_t count;
    return ol_crc64_variants(&count)->update(crc, data, length);
}

static uint64_t multiply(const algorithm *crc, uint64_t a, uint64_t b)
{
    uint64_t product = 0;
    for (size_t bit = 8 * crc->bytes; bit-- > 0;) {
        product ^= b & (0 - ((a >> bit) & 1));
        b = ol_crc_times_x(b, crc->polynomial);
    }
    return product;
}

/* Entry n is x^(8 * 2^n): it moves a CRC past 2^n bytes. Written once. */
static uint64_t shifts[OL_COUNT_OF(algorithms)][64];

static void make_shifts(void)
{
    for (size_t i = 0; i < OL_COUNT_OF(algorithms); i++) {
        shifts[i][0] = UINT64_C(1) << (8 * algorithms[i].bytes - 1 - 8);
        for (size_t n = 1; n < OL_COUNT_OF(shifts[i]); n++)
            shifts[i][n] = multiply(&algorithms[i], shifts[i][n - 1], shifts[i][n - 1]);
    }
}

uint64_t objlane_checksum_join(objlane_checksum checksum, uint64_t first, uint64_t second,
                               uint64_t second_length)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (checksum == OBJLANE_CHECKSUM_NONE)
        return 0;
    pthread_once(&once, make_shifts);
    size_t i = index_of(checksum);
    for (uint64_t bits = second_length; bits != 0 && first != 0; bits &= bits - 1)
        first = multiply(&algorithms[i], first, shifts[i][__builtin_ctzll(bits)]);
    return first ^ second;
}

void ol_crc_format(objlane_checksum kind, uint64_t crc, char text[OL_CRC_TEXT_MAX])
{
    size_t count = algorithms[index_of(kind)].bytes;
    unsigned char bytes[8];
    for (size_t i = 0; i < count; i++)
        bytes[i] = (unsigned char)(crc >> (8 * (count - 1 - i)));
    EVP_EncodeBlock((unsigned char *)text, bytes, (int)count);
}

bool ol_crc_parse(objlane_checksum kind, const char *text, uint64_t *crc)
{
    size_t count = algorithms[index_of(kind)].bytes;
    size_t length = 4 * ol_divide_up(count, 3);
    unsigned char bytes[OL_CRC_TEXT_MAX] = {0};
    if (strlen(text) != length ||
        EVP_DecodeBlock(bytes, (const unsigned char *)text, (int)length) < 0)
        return false;
    uint64_t value = 0;
    for (size_t i = 0; i < count; i++)
        value = value << 8 | bytes[i];

    /* The decoder forgives blanks and misplaced padding. */
    char canonical[OL_CRC_TEXT_MAX];
    ol_crc_format(kind, value, canonical);
    if (strcmp(canonical, text) != 0)
        return false;
    *crc = value;
    return true;
}

uint64_t ol_crc_polynomial(objlane_checksum kind)
{
    return algorithms[index_of(kind)].polynomial;
}

const char *ol_crc_name(objlane_checksum kind)
{
    return algorithms[index_of(kind)].name;
}

const char *ol_crc_header(objlane_checksum kind)
{
    return algorithms[index_of(kind)].header;
}
