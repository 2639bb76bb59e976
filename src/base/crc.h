/* The CRCs that S3 stores. `kind` is CRC64NVME, CRC32C or CRC32. Joining is the public
 * objlane_checksum_join(), which is called once a part and so must take microseconds at most. */
#ifndef OL_BASE_CRC_H
#define OL_BASE_CRC_H

#include "objlane.h"

/* The CRC of what `crc` covers followed by `data`. Start from 0. */
uint64_t ol_crc_update(objlane_checksum kind, uint64_t crc, const void *data, size_t length);

/* Room for the longest wire form and its NUL. */
enum {
    OL_CRC_TEXT_MAX = 16
};

/* The wire form: base64 of the big-endian bytes. */
void ol_crc_format(objlane_checksum kind, uint64_t crc, char text[OL_CRC_TEXT_MAX]);

/* False for anything else, a composite value's "-N" included. */
bool ol_crc_parse(objlane_checksum kind, const char *text, uint64_t *crc);

/* In reflected order, without its highest term. */
uint64_t ol_crc_polynomial(objlane_checksum kind);

/* "CRC64NVME", and "x-amz-checksum-crc64nvme". */
const char *ol_crc_name(objlane_checksum kind);
const char *ol_crc_header(objlane_checksum kind);

#endif
