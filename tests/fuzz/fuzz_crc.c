#include "base/crc.h"
#include "base/crc64.h"
#include "fuzz.h"

static void check_kind(objlane_checksum kind, const char *text, const uint8_t *data, size_t size)
{
    uint64_t crc;
    char wire[OL_CRC_TEXT_MAX];
    if (ol_crc_parse(kind, text, &crc)) {
        ol_crc_format(kind, crc, wire);
        require(strcmp(wire, text) == 0);
    }
    size_t cut = strlen(text);
    uint64_t first = ol_crc_update(kind, 0, data, cut);
    uint64_t second = ol_crc_update(kind, 0, data + cut, size - cut);
    require(objlane_checksum_join(kind, first, second, size - cut) ==
            ol_crc_update(kind, 0, data, size));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = input_string(data, size);
    check_kind(OBJLANE_CHECKSUM_CRC64NVME, text, data, size);
    check_kind(OBJLANE_CHECKSUM_CRC32C, text, data, size);
    check_kind(OBJLANE_CHECKSUM_CRC32, text, data, size);
    free(text);

    size_t count;
    const ol_crc64_variant *variants = ol_crc64_variants(&count);
    for (size_t i = 1; i < count; i++)
        require(variants[i].update(size, data, size) == variants[0].update(size, data, size));
    return 0;
}
