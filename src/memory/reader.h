/* Reads a gapless range of host and device pieces as host bytes. Device bytes come through a
 * thread's outbound slots, which its readers share out evenly and fill ahead of need. Readers left
 * without one take turns at a spare, and wait for each copy. */
#ifndef OL_MEMORY_READER_H
#define OL_MEMORY_READER_H

#include "memory/piece.h"
#include "memory/slots.h"

enum {
    OL_READ_AHEAD = 3
};

typedef struct ol_reader {
    ol_slots *slots; /* borrowed; NULL unless it is open */
    ol_cursor range;
    ol_cursor cursor; /* the first byte not yet fetched or handed out */
    struct ol_fetched {
        ol_slot *slot;
        size_t length;
    } queue[OL_READ_AHEAD];
    size_t queued;
    size_t consumed; /* of the first in the queue */
} ol_reader;

/* `reader` is zeroed or closed. */
void ol_reader_open(ol_reader *reader, ol_slots *slots, const ol_cursor *range);

/* Gives the next bytes, at most *length and at least one; there must be some left. They are valid
 * until the next call on any reader of the same slots. */
objlane_status ol_reader_read(ol_reader *reader, const char **data, size_t *length);

/* Starts the next fetches, so that they overlap with sending what was read. */
objlane_status ol_reader_read_ahead(ol_reader *reader);

/* Adds the whole range to *crc, unless *is_stopping is set meanwhile. The reader is at its start
 * before and after, and a range that fits a slot is not fetched again. */
objlane_status ol_reader_checksum(ol_reader *reader, objlane_checksum kind,
                                  const atomic_bool *is_stopping, uint64_t *crc);

/* Returns once nothing reads the pieces any more. */
void ol_reader_close(ol_reader *reader);

#endif
