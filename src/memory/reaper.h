/* A thread that runs clean-ups once the GPU has passed their fences. It polls, so that one busy
 * stream holds up no other's, and because the driver's own callbacks may not call CUDA. */
#ifndef OL_MEMORY_REAPER_H
#define OL_MEMORY_REAPER_H

#include <pthread.h>

#include "base/list.h"
#include "memory/fence.h"

/* Embedded in what it cleans up. It is the reaper's from the post until `run` is called. */
typedef struct ol_chore {
    ol_link link;
    void (*run)(struct ol_chore *chore);
    ol_fence *fence;    /* owned; NULL to run at once */
    const void *stream; /* that the fence is in; only ever compared */
} ol_chore;

typedef struct ol_reaper {
    pthread_mutex_t lock; /* guards the rest, and is never held across a CUDA call or a chore */
    pthread_cond_t changed;
    pthread_t thread;
    ol_link posted;
    size_t unfinished;
    bool is_started;
    bool is_stopping;
} ol_reaper;

void ol_reaper_init(ol_reaper *reaper);

/* Comes before the first post. Harmless when repeated. */
objlane_status ol_reaper_start(ol_reaper *reaper);

/* Cannot fail, and does not wait. */
void ol_reaper_post(ol_reaper *reaper, ol_chore *chore);

/* Waits until every chore has run, with those that they post. */
void ol_reaper_drain(ol_reaper *reaper);

/* Drains first. */
void ol_reaper_destroy(ol_reaper *reaper);

#endif
