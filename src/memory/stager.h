/* One thread's pinned slots, through which its transfers reach GPUs. Its streams never wait for
 * anything, so every copy finishes promptly.
 *
 * Inbound, all of the thread's connections append to the same slot. A slow connection therefore
 * holds no slot, and pinned memory depends on the number of threads alone. */
#ifndef OL_MEMORY_STAGER_H
#define OL_MEMORY_STAGER_H

#include "base/counters.h"
#include "base/error.h"
#include "memory/piece.h"

typedef struct ol_stager ol_stager;

/* The slot size at which so many stagers stay within `budget`. */
size_t ol_stager_slot_size(uint64_t budget, unsigned stagers);

/* Pins nothing until it is needed. `counters` is borrowed. */
objlane_status ol_stager_create(size_t slot_size, ol_counters *counters, ol_stager **stager);

/* Once every copy has finished. NULL is fine. */
void ol_stager_destroy(ol_stager *stager);

/* ---- To the device ---- */

/* Gives pinned room for up to *length bytes bound for `device`, and lowers *length to fit. */
objlane_status ol_stager_reserve(ol_stager *stager, int device, char **room, size_t *length);

/* The reserved room now holds bytes for the cursor's place. If copying them fails later, that is
 * kept in *failure, which must last until they have landed. */
void ol_stager_commit(ol_stager *stager, const ol_cursor *place, size_t length, ol_error *failure);

/* Starts copying whatever has been committed, and returns a ticket for all of it. */
uint64_t ol_stager_flush(ol_stager *stager);

/* Whether the ticket's copies are over. With `waits`, it returns once they are. */
bool ol_stager_has_landed(ol_stager *stager, uint64_t ticket, bool waits);

/* ---- From the device or the host ---- */

/* Reads a gapless range of pieces, a slot ahead where one is free. */
typedef struct ol_source {
    ol_stager *stager;
    ol_cursor cursor;     /* the first byte not yet staged or handed out */
    struct ol_slot *slot; /* its own, or NULL */
    const char *staged;
    size_t staged_length;
} ol_source;

/* `source` is zeroed or closed. */
void ol_source_open(ol_source *source, ol_stager *stager, const ol_cursor *range);

/* Gives the next bytes, at most *length and at least one; there must be some left. They are valid
 * until the next call on any source of the stager. */
objlane_status ol_source_read(ol_source *source, const char **data, size_t *length);

/* Whether the next read would have to fetch from a device. */
bool ol_source_is_drained(const ol_source *source);

/* Starts that fetch, so that it overlaps with sending what was read. */
objlane_status ol_source_read_ahead(ol_source *source);

/* Returns once nothing reads the pieces any more. */
void ol_source_close(ol_source *source);

#endif
