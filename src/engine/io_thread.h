/* An I/O thread, with its connections and its pinned slots. */
#ifndef OL_ENGINE_IO_THREAD_H
#define OL_ENGINE_IO_THREAD_H

#include "engine/operation.h"
#include "http/connection.h"
#include "memory/stager.h"

/* Its pointers are borrowed, and outlive the threads. */
typedef struct ol_io_thread_settings {
    ol_scheduler *scheduler;
    ol_counters *counters;
    size_t slot_size;
    size_t idle_connections;
    ol_pinned_bank banks[OL_POOL_COUNT]; /* owned */
} ol_io_thread_settings;

objlane_status ol_io_thread_create(ol_io_thread_settings *settings, ol_pool_id pool, unsigned index,
                                   ol_io_thread **thread);

/* Ends a thread that has no tasks. */
void ol_io_thread_destroy(ol_io_thread *thread);

ol_pool_id ol_io_thread_pool(const ol_io_thread *thread);
unsigned ol_io_thread_index(const ol_io_thread *thread);
bool ol_io_thread_is_current(const ol_io_thread *thread);

/* From any thread: adds its CPU time, and the time that it has waited for a core. */
void ol_io_thread_measure(const ol_io_thread *thread, uint64_t *running, uint64_t *runnable);

/* From any thread. Returns whether the thread has to be woken for it. */
bool ol_io_thread_give(ol_io_thread *thread, ol_task *task);

/* From any thread. */
void ol_io_thread_wake(ol_io_thread *thread);

/* From any thread: makes the thread look for tasks whose operation is stopping. */
void ol_io_thread_alert(ol_io_thread *thread);

/* From any thread: has the thread get ready to receive for a GPU. */
void ol_io_thread_warm(ol_io_thread *thread, int device);

/* ---- On the thread ---- */

ol_connections *ol_io_thread_connections(const ol_io_thread *thread);
ol_stager *ol_io_thread_stager(const ol_io_thread *thread);

/* Has the store start the task's `io`, whose step and own fields are set. */
void ol_task_start_io(ol_task *task, bool is_paced, void (*done)(ol_io *io, objlane_status status));

/* A `stop` for such a task. */
void ol_task_cancel_io(ol_task *task);

/* Ends a task that has committed bytes to the stager, with `failure` as their owner, once they have
 * landed. Until then the thread goes on with its other tasks. */
void ol_task_end_after_landing(ol_task *task, objlane_status status);

#endif
