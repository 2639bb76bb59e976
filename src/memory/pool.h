/* Device or pinned memory of one GPU's context, kept for reuse because the driver's allocations are
 * slow and its frees can wait for the whole device. Calls are made in that context. */
#ifndef OL_MEMORY_POOL_H
#define OL_MEMORY_POOL_H

#include "base/counters.h"
#include "base/list.h"
#include "memory/streams.h"

/* Belongs to whoever took it, link included, and otherwise to the pool's lock. */
typedef struct ol_block {
    ol_link link;
    void *memory; /* aligned to 256 bytes */
    uint64_t size;
    bool is_kept;    /* for reuse, when it is given back */
    CUstream stream; /* where work on it may still be queued, or NULL; only ever compared */
    CUevent event;   /* after that work; made on first need */
} ol_block;

typedef struct ol_pool {
    bool is_pinned;
    ol_streams *streams;   /* borrowed */
    ol_counters *counters; /* borrowed */
    pthread_mutex_t lock;  /* guards the rest */
    ol_link spare;         /* oldest first */
    uint64_t spare_bytes;
    uint64_t used_bytes;
    uint64_t peak_bytes; /* of used_bytes */
} ol_pool;

void ol_pool_init(ol_pool *pool, bool is_pinned, ol_streams *streams, ol_counters *counters);

/* Every block has been given back, and its work has finished. */
void ol_pool_destroy(ol_pool *pool);

/* Gives a block that is ready for work queued on `stream` from now on, or with NULL for any use. */
objlane_status ol_pool_take(ol_pool *pool, uint64_t size, CUstream stream, ol_block **block);

/* Gives a block of exactly this size, which goes back to the driver and not to the pool. */
objlane_status ol_pool_take_unshared(ol_pool *pool, uint64_t size, ol_block **block);

/* Takes back a block that nothing uses any more. */
void ol_pool_give(ol_pool *pool, ol_block *block);

/* Takes back a block that queued work may still use. After a failure it is still the caller's. */
objlane_status ol_pool_give_after(ol_pool *pool, ol_block *block, CUstream stream);

#endif
