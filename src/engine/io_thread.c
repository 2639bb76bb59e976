#include "engine/io_thread.h"

#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/cores.h"
#include "base/thread.h"
#include "engine/scheduler.h"

/* A busy thread has the scheduler look again this often, since a window can grow, or turn out
 * stalled, while no task ends. */
#define REVIEW_INTERVAL (10 * OL_MILLISECOND)

/* On a busy thread, small parts share a slot and the driver calls for it, but wait only so long. */
#define LONGEST_UNSENT (500 * OL_MICROSECOND)

struct ol_io_thread {
    ol_pool_id pool;
    unsigned index;
    ol_scheduler *scheduler; /* borrowed */
    pthread_t id;
    ol_loop *loop;               /* owned */
    ol_connections *connections; /* owned */
    ol_stager *stager;           /* owned */

    _Atomic pid_t kernel_id; /* 0 until it runs */
    atomic_bool has_mail;
    atomic_bool is_alerted;
    atomic_bool is_closing;
    atomic_int warm_for; /* a device, or OL_HOST */
    pthread_mutex_t inbox_lock;
    ol_link inbox;

    /* The thread's own. */
    ol_link running;
    ol_link landing; /* in the order of their tickets */
    uint64_t reviewed_at;
};

static _Thread_local ol_io_thread *current_thread;

static ol_task *task_of(ol_link *link)
{
    return OL_CONTAINER_OF(link, ol_task, link);
}

static ol_task *take_mail(ol_io_thread *thread)
{
    if (!atomic_load(&thread->has_mail))
        return NULL;
    pthread_mutex_lock(&thread->inbox_lock);
    ol_link *link = ol_list_pop(&thread->inbox);
    atomic_store(&thread->has_mail, !ol_list_is_empty(&thread->inbox));
    pthread_mutex_unlock(&thread->inbox_lock);
    return link ? task_of(link) : NULL;
}

static void start_task(ol_io_thread *thread, ol_task *task)
{
    /* Its operation may have alerted the thread before the task was among the running. */
    if (atomic_load(&task->operation->is_stopping))
        atomic_store(&thread->is_alerted, true);
    ol_list_append(&thread->running, &task->link);
    if (thread->pool == OL_POOL_LOOPS) {
        task->kind->start(task);
        return;
    }
    /* A slow disk must not hold up fork(). */
    ol_fork_guard_leave();
    task->kind->start(task);
    ol_fork_guard_enter();
}

static void stop_unwanted_tasks(ol_io_thread *thread)
{
    OL_LIST_EACH (link, &thread->running) {
        ol_task *task = task_of(link);
        if (task->kind->stop && !task->was_stopped && atomic_load(&task->operation->is_stopping)) {
            task->was_stopped = true;
            task->kind->stop(task);
        }
    }
}

static void end_landed_tasks(ol_io_thread *thread, bool waits)
{
    while (!ol_list_is_empty(&thread->landing)) {
        ol_task *task = task_of(thread->landing.next);
        if (!waits && ol_now() > task->committed_at + LONGEST_UNSENT &&
            task->ticket == ol_stager_ticket(thread->stager))
            ol_stager_flush(thread->stager);
        if (!ol_stager_has_landed(thread->stager, task->ticket, waits))
            return;
        waits = false;
        ol_task_end(task, ol_error_take(&task->failure));
    }
}

void ol_task_start_io(ol_task *task, bool is_paced, void (*done)(ol_io *io, objlane_status status))
{
    ol_io *io = &task->io;
    io->target = task->operation->target;
    io->connections = task->thread->connections;
    io->pace = is_paced ? ol_scheduler_pace(task->operation) : NULL;
    io->done = done;
    ol_store_of(task->operation)->start(io);
}

void ol_task_cancel_io(ol_task *task)
{
    ol_store_of(task->operation)->cancel(&task->io);
}

void ol_task_end_after_landing(ol_task *task, objlane_status status)
{
    ol_error_keep(&task->failure, status);
    task->ticket = ol_stager_ticket(task->thread->stager);
    task->committed_at = ol_now();
    ol_list_remove(&task->link);
    ol_list_append(&task->thread->landing, &task->link);
}

static void review(ol_io_thread *thread)
{
    uint64_t now = ol_now();
    if (ol_list_is_empty(&thread->running) || now < thread->reviewed_at + REVIEW_INTERVAL)
        return;
    thread->reviewed_at = now;
    ol_scheduler_lock(thread->scheduler);
    ol_scheduler_unlock(thread->scheduler);
}

/* A failure comes again with the first transfer, which reports it. */
static void warm(ol_io_thread *thread)
{
    if (atomic_load_explicit(&thread->warm_for, memory_order_relaxed) == OL_HOST)
        return;
    char *room = NULL;
    (void)ol_stager_reserve(thread->stager, atomic_exchange(&thread->warm_for, OL_HOST), &room,
                            &(size_t){0});
}

static uint64_t patience_of(const ol_io_thread *thread)
{
    if (atomic_load(&thread->has_mail) || atomic_load(&thread->is_alerted) ||
        !ol_list_is_empty(&thread->landing))
        return 0;
    return ol_list_is_empty(&thread->running) ? UINT64_MAX : REVIEW_INTERVAL;
}

static void *run_thread(void *argument)
{
    ol_io_thread *thread = argument;
    current_thread = thread;
    thread->kernel_id = (pid_t)syscall(SYS_gettid); /* glibc 2.28 has no gettid() */
    ol_fork_guard_enter();
    while (!atomic_load(&thread->is_closing)) {
        for (ol_task *task; (task = take_mail(thread));)
            start_task(thread, task);
        if (atomic_exchange(&thread->is_alerted, false))
            stop_unwanted_tasks(thread);
        warm(thread);
        review(thread);
        bool was_busy = ol_loop_turn(thread->loop, patience_of(thread));
        /* With nothing else to do, the last copies are worth their few microseconds of waiting. */
        end_landed_tasks(thread, !was_busy && !atomic_load(&thread->has_mail));
    }
    /* Here, where signals are blocked, closing a TLS connection cannot raise SIGPIPE. */
    ol_connections_destroy(thread->connections);
    thread->connections = NULL;
    ol_fork_guard_leave();
    return NULL;
}

static void free_thread(ol_io_thread *thread)
{
    ol_stager_destroy(thread->stager);
    ol_connections_destroy(thread->connections);
    if (thread->loop)
        ol_loop_destroy(thread->loop);
    pthread_mutex_destroy(&thread->inbox_lock);
    free(thread);
}

objlane_status ol_io_thread_create(ol_io_thread_settings *settings, ol_pool_id pool, unsigned index,
                                   ol_io_thread **thread)
{
    ol_io_thread *made = calloc(1, sizeof *made);
    if (!made)
        return ol_fail_no_memory();
    made->pool = pool;
    made->index = index;
    atomic_init(&made->warm_for, OL_HOST);
    made->scheduler = settings->scheduler;
    pthread_mutex_init(&made->inbox_lock, NULL);
    ol_list_init(&made->inbox);
    ol_list_init(&made->running);
    ol_list_init(&made->landing);
    objlane_status status = ol_loop_create(&made->loop);
    if (status == OBJLANE_OK)
        status = ol_connections_create(made->loop, settings->idle_connections, &made->connections);
    if (status == OBJLANE_OK)
        status = ol_stager_create(settings->slot_size, pool != OL_POOL_LOOPS, settings->counters,
                                  &settings->banks[pool], &made->stager);
    if (status == OBJLANE_OK)
        status = ol_thread_start(&made->id, "objlane-io", run_thread, made);
    if (status != OBJLANE_OK) {
        free_thread(made);
        return status;
    }
    *thread = made;
    return OBJLANE_OK;
}

void ol_io_thread_destroy(ol_io_thread *thread)
{
    atomic_store(&thread->is_closing, true);
    ol_loop_wake(thread->loop);
    pthread_join(thread->id, NULL);
    free_thread(thread);
}

ol_pool_id ol_io_thread_pool(const ol_io_thread *thread)
{
    return thread->pool;
}

unsigned ol_io_thread_index(const ol_io_thread *thread)
{
    return thread->index;
}

bool ol_io_thread_is_current(const ol_io_thread *thread)
{
    return thread == current_thread;
}

void ol_io_thread_measure(const ol_io_thread *thread, uint64_t *running, uint64_t *runnable)
{
    *running += ol_thread_cpu_time(thread->id);
    *runnable += ol_thread_time_runnable(thread->kernel_id);
}

bool ol_io_thread_give(ol_io_thread *thread, ol_task *task)
{
    task->thread = thread;
    pthread_mutex_lock(&thread->inbox_lock);
    ol_list_append(&thread->inbox, &task->link);
    bool had_mail = atomic_exchange(&thread->has_mail, true);
    pthread_mutex_unlock(&thread->inbox_lock);
    return !had_mail && thread != current_thread;
}

void ol_io_thread_wake(ol_io_thread *thread)
{
    ol_loop_wake(thread->loop);
}

void ol_io_thread_alert(ol_io_thread *thread)
{
    if (!atomic_exchange(&thread->is_alerted, true) && thread != current_thread)
        ol_loop_wake(thread->loop);
}

void ol_io_thread_warm(ol_io_thread *thread, int device)
{
    atomic_store(&thread->warm_for, device);
    ol_loop_wake(thread->loop);
}

ol_connections *ol_io_thread_connections(const ol_io_thread *thread)
{
    return thread->connections;
}

ol_stager *ol_io_thread_stager(const ol_io_thread *thread)
{
    return thread->stager;
}
