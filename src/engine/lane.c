#include "engine/lane.h"

#include <stdlib.h>

#include "base/thread.h"
#include "engine/scheduler.h"

/* A busy lane has the scheduler look again this often, since a window can grow, or turn out
 * stalled, while no task ends. */
#define REVIEW_INTERVAL (10 * OL_MILLISECOND)

/* On a busy lane, small parts share a slot and the driver calls for it, but wait only so long. */
#define LONGEST_UNSENT (500 * OL_MICROSECOND)

struct ol_lane {
    unsigned index;
    ol_scheduler *scheduler; /* borrowed */
    pthread_t thread;
    ol_loop *loop;               /* owned */
    ol_connections *connections; /* owned */
    ol_stager *stager;           /* owned */

    atomic_bool has_mail;
    atomic_bool is_alerted;
    atomic_bool is_closing;
    pthread_mutex_t inbox_lock;
    ol_link inbox;

    /* The thread's own. */
    ol_link running;
    ol_link landing; /* in the order of their tickets */
    uint64_t reviewed_at;
};

static _Thread_local ol_lane *current_lane;

static ol_task *task_of(ol_link *link)
{
    return OL_CONTAINER_OF(link, ol_task, link);
}

static ol_task *take_mail(ol_lane *lane)
{
    if (!atomic_load(&lane->has_mail))
        return NULL;
    pthread_mutex_lock(&lane->inbox_lock);
    ol_link *link = ol_list_pop(&lane->inbox);
    atomic_store(&lane->has_mail, !ol_list_is_empty(&lane->inbox));
    pthread_mutex_unlock(&lane->inbox_lock);
    return link ? task_of(link) : NULL;
}

static void start_task(ol_lane *lane, ol_task *task)
{
    /* Its operation may have alerted the lane before the task was among the running. */
    if (atomic_load(&task->operation->is_stopping))
        atomic_store(&lane->is_alerted, true);
    ol_list_append(&lane->running, &task->link);
    if (!task->kind->blocks) {
        task->kind->start(task);
        return;
    }
    /* A slow disk must not hold up fork(). */
    ol_fork_guard_leave();
    task->kind->start(task);
    ol_fork_guard_enter();
}

static void stop_unwanted_tasks(ol_lane *lane)
{
    OL_LIST_EACH (link, &lane->running) {
        ol_task *task = task_of(link);
        if (task->kind->stop && !task->was_stopped && atomic_load(&task->operation->is_stopping)) {
            task->was_stopped = true;
            task->kind->stop(task);
        }
    }
}

static void end_landed_tasks(ol_lane *lane, bool waits)
{
    while (!ol_list_is_empty(&lane->landing)) {
        ol_task *task = task_of(lane->landing.next);
        if (!waits && ol_now() > task->committed_at + LONGEST_UNSENT &&
            task->ticket == ol_stager_ticket(lane->stager))
            ol_stager_flush(lane->stager);
        if (!ol_stager_has_landed(lane->stager, task->ticket, waits))
            return;
        waits = false;
        objlane_status status = ol_error_raise(&task->failure);
        ol_error_clear(&task->failure);
        ol_task_end(task, status);
    }
}

void ol_task_end_after_landing(ol_task *task, objlane_status status)
{
    ol_error_keep(&task->failure, status);
    task->ticket = ol_stager_ticket(task->lane->stager);
    task->committed_at = ol_now();
    ol_list_remove(&task->link);
    ol_list_append(&task->lane->landing, &task->link);
}

static void review(ol_lane *lane)
{
    uint64_t now = ol_now();
    if (ol_list_is_empty(&lane->running) || now < lane->reviewed_at + REVIEW_INTERVAL)
        return;
    lane->reviewed_at = now;
    ol_scheduler_lock(lane->scheduler);
    ol_scheduler_unlock(lane->scheduler);
}

static uint64_t patience_of(const ol_lane *lane)
{
    if (atomic_load(&lane->has_mail) || atomic_load(&lane->is_alerted) ||
        !ol_list_is_empty(&lane->landing))
        return 0;
    return ol_list_is_empty(&lane->running) ? UINT64_MAX : REVIEW_INTERVAL;
}

static void *run_lane(void *argument)
{
    ol_lane *lane = argument;
    current_lane = lane;
    ol_fork_guard_enter();
    while (!atomic_load(&lane->is_closing)) {
        for (ol_task *task; (task = take_mail(lane));)
            start_task(lane, task);
        if (atomic_exchange(&lane->is_alerted, false))
            stop_unwanted_tasks(lane);
        review(lane);
        bool was_busy = ol_loop_turn(lane->loop, patience_of(lane));
        /* With nothing else to do, the last copies are worth their few microseconds of waiting. */
        end_landed_tasks(lane, !was_busy && !atomic_load(&lane->has_mail));
    }
    /* Here, where signals are blocked, closing a TLS connection cannot raise SIGPIPE. */
    ol_connections_destroy(lane->connections);
    lane->connections = NULL;
    ol_fork_guard_leave();
    return NULL;
}

static void free_lane(ol_lane *lane)
{
    ol_stager_destroy(lane->stager);
    ol_connections_destroy(lane->connections);
    if (lane->loop)
        ol_loop_destroy(lane->loop);
    pthread_mutex_destroy(&lane->inbox_lock);
    free(lane);
}

objlane_status ol_lane_create(const ol_lane_settings *settings, bool is_worker, unsigned index,
                              ol_lane **lane)
{
    ol_lane *made = calloc(1, sizeof *made);
    if (!made)
        return ol_fail_no_memory();
    made->index = index;
    made->scheduler = settings->scheduler;
    pthread_mutex_init(&made->inbox_lock, NULL);
    ol_list_init(&made->inbox);
    ol_list_init(&made->running);
    ol_list_init(&made->landing);
    objlane_status status = ol_loop_create(&made->loop);
    if (status == OBJLANE_OK)
        status = ol_connections_create(made->loop, settings->idle_connections, &made->connections);
    if (status == OBJLANE_OK)
        status =
            ol_stager_create(settings->slot_size, is_worker, settings->counters, &made->stager);
    if (status == OBJLANE_OK)
        status = ol_thread_start(&made->thread, "objlane-io", run_lane, made);
    if (status != OBJLANE_OK) {
        free_lane(made);
        return status;
    }
    *lane = made;
    return OBJLANE_OK;
}

void ol_lane_destroy(ol_lane *lane)
{
    atomic_store(&lane->is_closing, true);
    ol_loop_wake(lane->loop);
    pthread_join(lane->thread, NULL);
    free_lane(lane);
}

unsigned ol_lane_index(const ol_lane *lane)
{
    return lane->index;
}

bool ol_lane_is_current(const ol_lane *lane)
{
    return lane == current_lane;
}

void ol_lane_give(ol_lane *lane, ol_task *task)
{
    task->lane = lane;
    pthread_mutex_lock(&lane->inbox_lock);
    ol_list_append(&lane->inbox, &task->link);
    bool had_mail = atomic_exchange(&lane->has_mail, true);
    pthread_mutex_unlock(&lane->inbox_lock);
    if (!had_mail && lane != current_lane)
        ol_loop_wake(lane->loop);
}

void ol_lane_alert(ol_lane *lane)
{
    if (!atomic_exchange(&lane->is_alerted, true) && lane != current_lane)
        ol_loop_wake(lane->loop);
}

ol_connections *ol_lane_connections(const ol_lane *lane)
{
    return lane->connections;
}

ol_stager *ol_lane_stager(const ol_lane *lane)
{
    return lane->stager;
}
