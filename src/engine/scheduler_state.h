/* The inside of the scheduler, for the files that wait on it and read its stats. */
#ifndef OL_ENGINE_SCHEDULER_STATE_H
#define OL_ENGINE_SCHEDULER_STATE_H

#include "engine/limit.h"
#include "engine/scheduler.h"
#include "engine/stream_watcher.h"
#include "engine/threads.h"

enum {
    OL_BELLS = 64 /* a bit of an operation's `bells` for each */
};

/* What is counted elsewhere, and never reset. */
typedef struct ol_totals {
    uint64_t requests;
    uint64_t retries;
    uint64_t hedges;
    uint64_t throttles;
    ol_thread_use pools[OL_POOL_COUNT];
} ol_totals;

struct ol_scheduler {
    _Atomic uint64_t endings; /* written under `lock` */
    atomic_uint wakers;       /* have unlocked and are waking others; closing waits for them */
    unsigned max_connections;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t any_ended;
    pthread_cond_t bells[OL_BELLS]; /* each for some of the threads that wait for operations */
    ol_link unfinished;
    ol_link concluding;
    ol_queue local;
    ol_queue routines;
    ol_link waiting;      /* the endpoints' queues that have work, in the order of their turns */
    unsigned connections; /* tasks that are running in any endpoint's queue */
    ol_threads threads;
    ol_stream_watcher watcher;
    _Atomic uint64_t holding_room;
    ol_meter meter;
    ol_totals baseline; /* as they were when the stats were last reset */

    atomic_uint references; /* far from the lock, as every start and free changes it */
};

/* Under the lock: adds to the meter what the operation has moved since it was last asked. */
void ol_scheduler_meter_bytes(objlane_operation *operation);

#endif
