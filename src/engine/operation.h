/* An operation is a state machine that hands out tasks. The scheduler runs them on threads, and the
 * operation ends when it has no task running and none to give. Gets, puts and calls on objects
 * embed this struct and supply its kind. */
#ifndef OL_ENGINE_OPERATION_H
#define OL_ENGINE_OPERATION_H

#include <pthread.h>

#include "base/client.h"
#include "base/list.h"
#include "engine/plan.h"
#include "memory/fence.h"
#include "store/store.h"

typedef struct ol_io_thread ol_io_thread;
typedef struct ol_task ol_task;
typedef struct ol_scheduler ol_scheduler;

typedef enum ol_work {
    OL_WORK_NONE,
    OL_WORK_HELD,    /* by its owner, so the operation does not end */
    OL_WORK_WAITING, /* for room in the window */
    OL_WORK_URGENT   /* a small request that the operation's other work depends on */
} ol_work;

/* A task on a worker runs to its end inside `start`, and watches `is_stopping` itself. */
typedef enum ol_pool_id {
    OL_POOL_LOOPS, /* I/O threads, but workers if the store blocks */
    OL_POOL_WORKERS,
    OL_POOL_ROUTES, /* workers apart, for tasks that block on a server. One may never start. */
    OL_POOL_ROUTINES,
    OL_POOL_COUNT
} ol_pool_id;

typedef struct ol_task_kind {
    ol_pool_id pool;
    /* On its thread. The task calls ol_task_end() then or later. */
    void (*start)(ol_task *task);
    /* On its thread, once, if the operation is stopping. NULL lets the task run on. */
    void (*stop)(ol_task *task);
    /* Under the scheduler's lock: folds the outcome into the operation, and frees or keeps the
     * task. Returns the status that the operation fails with, if any. */
    objlane_status (*settle)(ol_task *task, objlane_status status);
} ol_task_kind;

/* Belongs to its thread from start to end. */
struct ol_task {
    const ol_task_kind *kind;
    objlane_operation *operation;
    ol_io_thread *thread;
    ol_link link; /* in a list of its thread or, between runs, of its operation */
    bool was_stopped;
    ol_io io; /* its step on the store, if it has one */
    /* While its copies land. */
    ol_error failure;
    uint64_t ticket;
    uint64_t committed_at;
};

typedef struct ol_operation_kind {
    const char *verb;
    /* These two run under the scheduler's lock. `take` gives NULL only for lack of memory. */
    ol_work (*peek)(const objlane_operation *operation);
    ol_task *(*take)(objlane_operation *operation);
    /* Optional. Under the lock, as the operation is cancelled or fails. */
    void (*stop)(objlane_operation *operation);
    /* Runs once, after the last task and outside the lock: makes the final checks, fills in the
     * result and lets go of resources. Its status counts unless the operation has failed. */
    objlane_status (*conclude)(objlane_operation *operation);
    /* Optional. Frees what it owns: after that, or when the operation is never submitted. */
    void (*release)(objlane_operation *operation);
    /* Optional. Frees what it keeps for its caller, as the operation is freed. */
    void (*free)(objlane_operation *operation);
    /* Optional, for work that is not done in tasks. Under the lock, once it is submitted, stopped
     * or let go by its stream. */
    void (*changed)(objlane_operation *operation);
    /* Optional. Under the lock, as the operation ends. */
    void (*announce)(objlane_operation *operation);
} ol_operation_kind;

struct objlane_operation {
    /* Fixed at submission. `client` and `target` may be used only until the operation has ended. */
    const ol_operation_kind *kind;
    objlane_client *client;
    ol_scheduler *scheduler; /* a reference */
    unsigned fork_generation;
    ol_queue *queue;         /* part of the target's endpoint, or the scheduler's */
    const ol_target *target; /* `own_target`, or an upload's */
    objlane_direction direction;
    ol_target own_target;
    ol_fence *fence;          /* owned; the work that comes before this operation */
    objlane_scope *scope;     /* a reference, like each of the buffers */
    objlane_buffer **buffers; /* owned */
    size_t buffer_count;
    void (*on_end)(void *context);
    void *on_end_context;

    /* Written under the scheduler's lock, and read anywhere. */
    atomic_bool is_stopping;   /* cancelled or failed */
    atomic_bool awaits_stream; /* its memory may not be touched yet */
    atomic_bool has_ended;
    _Atomic uint64_t bytes_total;
    _Atomic uint64_t bytes_done; /* tasks add to this one without the lock */

    _Atomic uint64_t bells; /* those of the scheduler's that its end rings */

    /* Under the scheduler's lock. Once it is concluding, only that thread writes them. */
    ol_plan plan;
    objlane_result result;
    ol_error failure;
    const struct ol_route *route; /* of its next tasks */
    uint64_t route_part_size;     /* the most that the route takes at once, or 0 for no limit */
    unsigned running;             /* tasks */
    uint64_t metered_bytes;       /* of `bytes_done`, that the stats have */
    bool has_started;
    bool is_concluding;
    ol_link member_link; /* among the unfinished */
    ol_link queue_link;  /* among those with work, or those about to conclude */
    ol_link watcher_link;
    ol_link append_link; /* among an upload's */
};

/* Makes the zeroed struct of `size` bytes that starts with an operation. */
objlane_status ol_operation_create(objlane_client *client, const ol_operation_kind *kind,
                                   size_t size, objlane_operation **operation);

/* Gives it a target, which outlasts it, and the queue for that direction. */
void ol_operation_aim(objlane_operation *operation, const ol_target *target,
                      objlane_direction direction);

/* The same with a target of its own, whose URL has been parsed. */
objlane_status ol_operation_bind(objlane_operation *operation, const objlane_request *request,
                                 objlane_direction direction);

/* Gives it its extents: plans them, and holds the buffers and the scope that they lie in. */
objlane_status ol_operation_attach(objlane_operation *operation, const objlane_extent *extents,
                                   size_t count, bool writes_memory,
                                   const objlane_request *request);

/* Frees an operation that was never submitted, and returns `status` with the operation named in its
 * sentence. NULL is fine. */
objlane_status ol_operation_discard(objlane_operation *operation, objlane_status status);

static inline const ol_store *ol_store_of(const objlane_operation *operation)
{
    return operation->target->url.store;
}

/* OBJLANE_ERR_CANCELLED once the operation is stopping. */
static inline objlane_status ol_operation_check_wanted(const objlane_operation *operation)
{
    return atomic_load(&operation->is_stopping) ? ol_fail_cancelled() : OBJLANE_OK;
}

/* Puts "<verb> <url>" before the thread's sentence. */
void ol_operation_explain(const objlane_operation *operation);

/* For the scheduler: runs the kind's `conclude`, and lets go of all that the operation holds. */
void ol_operation_conclude(objlane_operation *operation);

/* The first step of a call that starts an operation: clears *operation, and reads the request. */
objlane_status ol_operation_begin(objlane_operation **operation, const objlane_request *request,
                                  objlane_request *options);

/* The same for a call that waits, which starts nothing if it is already interrupted. */
objlane_status ol_operation_begin_waiting(objlane_operation **operation,
                                          const objlane_request *request, objlane_request *options);

/* Waits for a submitted operation, which it cancels if the request, which may be NULL, says so. */
objlane_status ol_operation_await(objlane_operation *operation, const objlane_request *request,
                                  objlane_result *result);

/* The same, and frees it. */
objlane_status ol_operation_finish(objlane_operation *operation, const objlane_request *request,
                                   objlane_result *result);

/* Adds up the byte counts of two results. */
void ol_result_add(objlane_result *total, const objlane_result *more);

#endif
