/* Writes the benchmark's data: size=N bytes to path=FILE, or with objects=N that many files of that
 * size, FILE/0, FILE/1 and so on. Beside each goes NAME.crc, its CRC64NVME as S3 sends it. */
#include "common/common.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <objlane.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    PIECE_BYTES = 2 * MIB
};

typedef struct {
    const char *path;
    uint64_t size;
    uint64_t offset; /* in the benchmark's data */
    char *memory;
    uint64_t *piece_crcs;
} object;

/* For a CRC by the book, so that objlane's vector code is held against something else. Entry [k][b]
 * is the effect of byte b followed by k zeros. */
static uint64_t crc_tables[8][256];

static void make_crc_tables(void)
{
    for (unsigned byte = 0; byte < 256; byte++) {
        uint64_t crc = byte;
        for (unsigned bit = 0; bit < 64; bit++) {
            crc = (crc >> 1) ^ (crc & 1 ? UINT64_C(0x9a6c9329ac4bc9b5) : 0);
            crc_tables[bit / 8][byte] = crc;
        }
    }
}

static uint64_t crc_of(const uint64_t *words, uint64_t length)
{
    uint64_t crc = UINT64_MAX;
    for (uint64_t i = 0; i < length / 8; i++) {
        uint64_t mixed = crc ^ le64toh(words[i]);
        crc = 0;
#pragma GCC unroll 8
        for (unsigned byte = 0; byte < 8; byte++)
            crc ^= crc_tables[7 - byte][(mixed >> (8 * byte)) & 0xff];
    }
    return ~crc;
}

static uint64_t piece_length(const object *file, uint64_t index)
{
    return smaller(PIECE_BYTES, file->size - index * PIECE_BYTES);
}

static void write_piece(void *context, unsigned thread, uint64_t index)
{
    (void)thread;
    object *file = context;
    uint64_t *words = (uint64_t *)(file->memory + index * PIECE_BYTES);
    make_data(words, file->offset + index * PIECE_BYTES, piece_length(file, index));
    file->piece_crcs[index] = crc_of(words, piece_length(file, index));
}

static int create(const char *path)
{
    int descriptor = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);
    if (descriptor < 0)
        fail("%s: %s", path, strerror(errno));
    return descriptor;
}

static void write_crc(const object *file, uint64_t pieces)
{
    uint64_t crc = 0;
    for (uint64_t i = 0; i < pieces; i++)
        crc = objlane_checksum_join(OBJLANE_CHECKSUM_CRC64NVME, crc, file->piece_crcs[i],
                                    piece_length(file, i));
    crc = htobe64(crc);
    unsigned char text[16];
    int length = EVP_EncodeBlock(text, (const unsigned char *)&crc, sizeof crc);
    char *path = text_of("%s.crc", file->path);
    int descriptor = create(path);
    if (write(descriptor, text, (size_t)length) != length)
        fail("%s: %s", path, strerror(errno));
    close(descriptor);
    free(path);
}

/* Through a mapping, as writes to one file take turns. */
static void write_object(object file, unsigned threads)
{
    int descriptor = create(file.path);
    if (ftruncate(descriptor, (off_t)file.size) != 0)
        fail("%s: %s", file.path, strerror(errno));
    file.memory = mmap(NULL, file.size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (file.memory == MAP_FAILED)
        fail("%s: %s", file.path, strerror(errno));
    uint64_t pieces = (file.size + PIECE_BYTES - 1) / PIECE_BYTES;
    file.piece_crcs = allocate(pieces, sizeof *file.piece_crcs);
    if (threads > 1)
        in_parallel(threads, pieces, write_piece, &file);
    else
        for (uint64_t i = 0; i < pieces; i++)
            write_piece(&file, 0, i);
    write_crc(&file, pieces);
    free(file.piece_crcs);
    munmap(file.memory, file.size);
    close(descriptor);
}

static void write_one_of_many(void *context, unsigned thread, uint64_t index)
{
    (void)thread;
    const object *all = context;
    char *path = text_of("%s/%" PRIu64, all->path, index);
    write_object((object){.path = path, .size = all->size, .offset = index * all->size}, 1);
    free(path);
}

int main(int count, char **arguments)
{
    read_arguments(count, arguments);
    object all = {.path = text_setting("path", NULL), .size = number_setting("size")};
    if (!all.size || all.size % 8)
        fail("size must be a multiple of 8");
    make_crc_tables();
    if (number_setting("objects"))
        in_parallel(core_count(), number_setting("objects"), write_one_of_many, &all);
    else
        write_object(all, core_count());
    return 0;
}
