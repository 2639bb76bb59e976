/* A client's pools of threads, and which thread gets a task. All of it is under the scheduler's
 * lock. */
#ifndef OL_ENGINE_THREADS_H
#define OL_ENGINE_THREADS_H

#include "engine/io_thread.h"

typedef struct ol_sleepers {
    uint64_t of_pool[OL_POOL_COUNT]; /* a bit for each thread */
} ol_sleepers;

typedef struct ol_threads {
    ol_io_thread_settings settings;
    struct ol_thread_pool {
        ol_io_thread *threads[OL_MOST_THREADS]; /* owned; started when there is work for them */
        unsigned loads[OL_MOST_THREADS];
        unsigned started;
        unsigned size;
    } pools[OL_POOL_COUNT];
    unsigned for_small;  /* so many of OL_POOL_LOOPS take small transfers */
    ol_sleepers unwoken; /* those that were given a task since the lock was taken */
    ol_link backlog;     /* tasks that wait for a free thread of OL_POOL_ROUTES */

    /* A thread that runs once, to do what would hold up the others. */
    pthread_t preparer;
    enum {
        OL_UNPREPARED,
        OL_PREPARING,
        OL_PREPARED
    } preparation;
    bool wants_warming[OL_POOL_COUNT];
    int warm_device;
} ol_threads;

/* Fails only if the task's pool has no thread and cannot start one. */
objlane_status ol_threads_give(ol_threads *threads, ol_task *task);

/* Hands over the threads that have to be woken for their tasks, and returns whether there are any.
 * They are woken without the lock. */
bool ol_threads_take_unwoken(ol_threads *threads, ol_sleepers *sleepers);
void ol_threads_wake(const ol_threads *threads, const ol_sleepers *sleepers);

/* A task that was started has ended. */
void ol_threads_relieve(ol_threads *threads, const ol_task *task);

/* Starts a pool's threads, as far as it can, and has them get ready to receive for a GPU. */
void ol_threads_warm(ol_threads *threads, ol_pool_id id, int device);

/* Has the I/O threads look for tasks whose operation is stopping. */
void ol_threads_alert(ol_threads *threads);

/* Without the lock, once no task is left. */
void ol_threads_close(ol_threads *threads);

#endif
