/* Pinned trays through which objlane_copy() passes pageable bytes and the kernel's tables. Calls
 * are made in the context of one GPU. */
#ifndef OL_MEMORY_BOUNCE_H
#define OL_MEMORY_BOUNCE_H

#include "memory/pool.h"

#define OL_SMALL_TRAY (16 * OL_KIB)
#define OL_LARGE_TRAY (512 * OL_KIB)

/* Belongs to whoever took it, link included, and otherwise to its rack's lock. */
typedef struct ol_tray {
    ol_link link;
    char *memory;
    uint64_t size;
    CUstream stream; /* where work on it is queued; only ever compared */
    CUevent event;   /* after that work; made on first need */
    char *table;     /* for the taker: where the table at its end begins */
} ol_tray;

/* Trays of one size. */
typedef struct ol_rack {
    ol_pool *pinned; /* borrowed */
    uint64_t tray_size;
    size_t tray_limit;
    pthread_mutex_t lock; /* guards the rest */
    ol_link slabs;
    ol_link idle; /* the one used last, and so likeliest to be in cache, is last */
    ol_link busy; /* oldest first */
    size_t tray_count;
} ol_rack;

void ol_rack_init(ol_rack *rack, ol_pool *pinned, uint64_t tray_size, uint64_t budget);

/* Waits for the busy trays. */
void ol_rack_destroy(ol_rack *rack);

/* Grows towards `count` trays. How many a copy needs at once depends on timing, and this makes the
 * first one pay for the worst case. */
objlane_status ol_rack_reserve(ol_rack *rack, uint64_t count);

/* When the budget is spent this waits for work on `stream`. It never waits for another stream: if
 * those hold every tray, it goes over the budget. */
objlane_status ol_rack_take(ol_rack *rack, CUstream stream, ol_tray **tray);

/* Takes a tray back: an idle one for NULL, else one whose event has been recorded on `stream`. */
void ol_rack_give(ol_rack *rack, ol_tray *tray, CUstream stream);

#endif
