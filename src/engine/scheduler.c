#include "engine/scheduler.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "base/cores.h"
#include "base/thread.h"
#include "engine/routine.h"
#include "engine/scheduler_state.h"

#define DEFAULT_STAGING_BYTES (256 * OL_MIB)
#define LEAST_STAGING_BYTES OL_MIB

/* A queue that has finished nothing for this long is held up by stalled tasks. It then lets other
 * operations in, but slowly, since the cause may be a store that is overloaded. */
#define STALLED_AFTER (200 * OL_MILLISECOND)
#define STALLED_ADMISSION_INTERVAL (20 * OL_MILLISECOND)

enum {
    MOST_DEFAULT_THREADS = 16,
    DEFAULT_MAX_CONNECTIONS = 384,
    LEAST_WORKERS = 4,
    /* So many operations at the head of a queue share its window. */
    SHARING_OPERATIONS = 64,
    /* An endpoint leaves one connection free for the others, for each so many that it has. */
    CONNECTIONS_PER_SPARE = 16,
    /* Tasks under a ceiling may all be pausing, so a few of other operations go past it. */
    MOST_PAST_CEILING = 4
};

static unsigned default_max_connections(void)
{
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) != 0)
        return DEFAULT_MAX_CONNECTIONS;
    return (unsigned)ol_clamp(descriptors.rlim_cur / 2, 1, DEFAULT_MAX_CONNECTIONS);
}

static void set_sizes(ol_scheduler *scheduler, const objlane_options *options)
{
    unsigned threads = options->threads ? options->threads
                                        : (unsigned)ol_min(ol_usable_cores(), MOST_DEFAULT_THREADS);
    unsigned connections =
        options->max_connections ? options->max_connections : default_max_connections();
    uint64_t staging = options->staging_bytes ? options->staging_bytes : DEFAULT_STAGING_BYTES;
    unsigned workers = options->threads ? threads : (unsigned)ol_max(threads, LEAST_WORKERS);
    for (int id = 0; id < OL_POOL_COUNT; id++)
        scheduler->threads.pools[id].size = id == OL_POOL_LOOPS ? threads : workers;
    scheduler->threads.pools[OL_POOL_ROUTINES].size = OL_MOST_ROUTINES;
    /* Small objects come only as fast as the caller's thread starts them, so it gets some cores. */
    scheduler->threads.for_small = options->threads ? threads : threads - threads / 4;
    scheduler->max_connections = connections;
    scheduler->holding_room = staging / 8;
    scheduler->threads.settings.idle_connections = ol_divide_up(connections, threads) + 1;
    scheduler->threads.settings.slot_size =
        ol_stager_slot_size(staging - scheduler->holding_room, threads + workers);
}

objlane_status ol_scheduler_create(objlane_client *client, const objlane_options *options)
{
    if (options->threads > OL_MOST_THREADS)
        return ol_fail(OBJLANE_ERR_INVALID, "threads may be at most %d", OL_MOST_THREADS);
    if (options->staging_bytes != 0 && options->staging_bytes < LEAST_STAGING_BYTES)
        return ol_fail(OBJLANE_ERR_INVALID, "staging_bytes must be at least 1 MiB");
    ol_scheduler *made = calloc(1, sizeof *made);
    if (!made)
        return ol_fail_no_memory();
    atomic_init(&made->references, 1);
    ol_busy_mutex_init(&made->lock);
    ol_condition_init(&made->any_ended);
    for (int i = 0; i < OL_BELLS; i++)
        ol_condition_init(&made->bells[i]);
    ol_list_init(&made->unfinished);
    ol_list_init(&made->concluding);
    ol_list_init(&made->local.operations);
    ol_list_init(&made->routines.operations);
    ol_list_init(&made->waiting);
    ol_list_init(&made->threads.backlog);
    ol_stream_watcher_init(&made->watcher, made, &made->lock);
    made->threads.settings =
        (ol_io_thread_settings){.scheduler = made, .counters = &client->counters};
    set_sizes(made, options);
    client->scheduler = made;
    return ol_endpoints_create(ol_scheduler_thread_count(made), made->threads.for_small,
                               made->max_connections, &client->endpoints);
}

ol_scheduler *ol_scheduler_retain(ol_scheduler *scheduler)
{
    atomic_fetch_add(&scheduler->references, 1);
    return scheduler;
}

void ol_scheduler_release(ol_scheduler *scheduler)
{
    if (atomic_fetch_sub(&scheduler->references, 1) > 1)
        return;
    pthread_cond_destroy(&scheduler->any_ended);
    for (int i = 0; i < OL_BELLS; i++)
        pthread_cond_destroy(&scheduler->bells[i]);
    pthread_mutex_destroy(&scheduler->lock);
    free(scheduler);
}

unsigned ol_scheduler_thread_count(const ol_scheduler *scheduler)
{
    return scheduler->threads.pools[OL_POOL_LOOPS].size;
}

void ol_scheduler_warm(ol_scheduler *scheduler, const ol_store *store, int device)
{
    pthread_mutex_lock(&scheduler->lock);
    ol_threads_warm(&scheduler->threads, store->blocks ? OL_POOL_WORKERS : OL_POOL_LOOPS, device);
    pthread_mutex_unlock(&scheduler->lock);
}

ol_queue *ol_scheduler_local_queue(ol_scheduler *scheduler)
{
    return &scheduler->local;
}

ol_queue *ol_scheduler_routine_queue(ol_scheduler *scheduler)
{
    return &scheduler->routines;
}

ol_pace *ol_scheduler_pace(const objlane_operation *operation)
{
    return operation->queue->endpoint ? &operation->queue->pace : NULL;
}

unsigned ol_scheduler_window(const objlane_operation *operation)
{
    if (operation->queue == &operation->scheduler->routines)
        return OL_MOST_ROUTINES;
    if (!operation->queue->endpoint)
        return operation->scheduler->threads.pools[OL_POOL_WORKERS].size;
    return atomic_load_explicit(&operation->queue->pace.window, memory_order_relaxed);
}

uint64_t ol_scheduler_bytes_waiting(const objlane_operation *operation)
{
    uint64_t total = ol_plan_remaining(&operation->plan);
    unsigned seen = 0;
    OL_LIST_EACH (link, &operation->queue->operations) {
        const objlane_operation *other = OL_CONTAINER_OF(link, objlane_operation, queue_link);
        if (other != operation && ol_plan_has_more(&other->plan))
            total += ol_plan_remaining(&other->plan);
        if (++seen == SHARING_OPERATIONS)
            break;
    }
    return total;
}

_Atomic uint64_t *ol_scheduler_holding_room(ol_scheduler *scheduler)
{
    return &scheduler->holding_room;
}

/* ---- The meter ---- */

void ol_scheduler_meter_bytes(objlane_operation *operation)
{
    ol_scheduler *scheduler = operation->scheduler;
    if (operation->queue == &scheduler->routines) /* its own operations count those bytes */
        return;
    uint64_t done = ol_max(atomic_load(&operation->bytes_done), operation->metered_bytes);
    scheduler->meter.readings.bytes[operation->queue != &scheduler->local][operation->direction] +=
        done - operation->metered_bytes;
    operation->metered_bytes = done;
}

static void meter_activity(ol_scheduler *scheduler)
{
    ol_activity activity = {.is_busy = !ol_list_is_empty(&scheduler->unfinished),
                            .has_local_tasks = scheduler->local.running > 0,
                            .connections = scheduler->connections};
    if (!ol_list_is_empty(&scheduler->waiting)) {
        ol_queue *first = OL_CONTAINER_OF(scheduler->waiting.next, ol_queue, link);
        ol_ceiling *ceiling = &first->endpoint->ceiling;
        activity.lacks_connections = scheduler->connections >= first->pace.most;
        activity.trouble = ol_ceiling_is_set(ceiling) ? ceiling->trouble : OL_TROUBLE_NONE;
    }
    ol_meter_note(&scheduler->meter, &activity);
}

/* ---- The state of operations ---- */

/* A queue without work leaves the turns at once, since its endpoint may be dropped. */
static void dequeue(objlane_operation *operation)
{
    ol_queue *queue = operation->queue;
    ol_list_remove(&operation->queue_link);
    if (queue->endpoint && ol_list_is_empty(&queue->operations)) {
        ol_list_remove(&queue->link);
        atomic_store_explicit(&queue->pace.is_full, false, memory_order_relaxed);
    }
}

static void enqueue(objlane_operation *operation, bool goes_first)
{
    ol_queue *queue = operation->queue;
    ol_list_remove(&operation->queue_link);
    ol_list_append(goes_first ? queue->operations.next : &queue->operations,
                   &operation->queue_link);
    if (queue->endpoint && ol_list_is_empty(&queue->link))
        ol_list_append(&operation->scheduler->waiting, &queue->link);
}

void ol_scheduler_update(objlane_operation *operation)
{
    if (operation->is_concluding)
        return;
    if (operation->kind->changed)
        operation->kind->changed(operation);
    ol_work work = operation->kind->peek(operation);
    if (work < OL_WORK_WAITING)
        dequeue(operation);
    else if (work == OL_WORK_URGENT || ol_list_is_empty(&operation->queue_link))
        enqueue(operation, work == OL_WORK_URGENT || operation->has_started);
    if (work == OL_WORK_NONE && operation->running == 0 &&
        !atomic_load(&operation->awaits_stream)) {
        operation->is_concluding = true;
        ol_list_append(&operation->scheduler->concluding, &operation->queue_link);
    }
}

/* The operation still counts the task as running, so that it cannot end meanwhile. */
static objlane_status release(ol_task *task, objlane_status status)
{
    objlane_operation *operation = task->operation;
    operation->queue->running--;
    operation->scheduler->connections -= operation->queue->endpoint != NULL;
    return task->kind->settle(task, status);
}

void ol_scheduler_stop(objlane_operation *operation)
{
    ol_threads *threads = &operation->scheduler->threads;
    if (operation->is_concluding || atomic_exchange(&operation->is_stopping, true))
        return;
    if (operation->kind->stop)
        operation->kind->stop(operation);
    OL_LIST_EACH (link, &threads->backlog) {
        ol_task *task = OL_CONTAINER_OF(link, ol_task, link);
        if (task->operation == operation) {
            ol_list_remove(link);
            (void)release(task, OBJLANE_ERR_CANCELLED);
            operation->running--;
        }
    }
    if (operation->running > 0)
        ol_threads_alert(threads);
    ol_scheduler_update(operation);
}

void ol_scheduler_fail(objlane_operation *operation, objlane_status status)
{
    /* A task that was told to stop has nothing to add. */
    if (status == OBJLANE_ERR_CANCELLED && atomic_load(&operation->is_stopping))
        return;
    ol_operation_explain(operation);
    ol_error_keep(&operation->failure, status);
    ol_scheduler_stop(operation);
}

/* ---- Dispatch ---- */

/* The operation with the fewest tasks running, which shares the window out evenly. */
static objlane_operation *choose_operation(const ol_queue *waiting)
{
    objlane_operation *chosen = NULL;
    unsigned seen = 0;
    OL_LIST_EACH (link, &waiting->operations) {
        objlane_operation *operation = OL_CONTAINER_OF(link, objlane_operation, queue_link);
        if (operation->running == 0 || operation->kind->peek(operation) != OL_WORK_WAITING)
            return operation;
        if (!chosen || operation->running < chosen->running)
            chosen = operation;
        if (++seen == SHARING_OPERATIONS)
            break;
    }
    return chosen;
}

static bool is_stalled_for(const objlane_operation *operation)
{
    return operation->running == 0 && ol_now() > operation->queue->moved_at + STALLED_AFTER;
}

static bool has_room(const objlane_operation *operation, ol_work work)
{
    const ol_scheduler *scheduler = operation->scheduler;
    const ol_queue *own = operation->queue;
    unsigned window = ol_scheduler_window(operation);
    if (!own->endpoint)
        return own->running < window;
    unsigned held = own->endpoint->queues[0].running + own->endpoint->queues[1].running;
    if (scheduler->connections + held / CONNECTIONS_PER_SPARE >= scheduler->max_connections)
        return false;
    unsigned ceiling = ol_ceiling_limit(&own->endpoint->ceiling);
    if (held >= ceiling && work != OL_WORK_URGENT)
        return held - ceiling < MOST_PAST_CEILING && is_stalled_for(operation);
    if (own->running < window || work == OL_WORK_URGENT)
        return true;
    /* Past the window, an operation still gets a small share, so slow ones cannot shut it out. */
    if (operation->running > window / 4)
        return false;
    return own->running < 2 * window || is_stalled_for(operation);
}

static void settle(ol_task *task, objlane_status status)
{
    objlane_operation *operation = task->operation;
    status = release(task, status);
    if (status != OBJLANE_OK)
        ol_scheduler_fail(operation, status);
    operation->running--;
}

static void start_task(objlane_operation *operation)
{
    ol_task *task = operation->kind->take(operation);
    if (!task) {
        ol_scheduler_fail(operation, ol_fail_no_memory());
        return;
    }
    task->operation = operation;
    task->was_stopped = false;
    ol_queue *own = operation->queue;
    if (own->running == 0)
        own->moved_at = ol_now();
    else if (own->running >= 2 * ol_scheduler_window(operation))
        own->moved_at =
            ol_max(own->moved_at, ol_now() - STALLED_AFTER + STALLED_ADMISSION_INTERVAL);
    own->running++;
    operation->scheduler->connections += own->endpoint != NULL;
    operation->running++;
    operation->has_started = true;
    objlane_status status = ol_threads_give(&operation->scheduler->threads, task);
    if (status != OBJLANE_OK)
        settle(task, status);
}

static void dispatch_queue(ol_queue *queue)
{
    objlane_operation *operation = NULL;
    while ((operation = choose_operation(queue))) {
        ol_work work = operation->kind->peek(operation);
        if (work >= OL_WORK_WAITING && !has_room(operation, work))
            break;
        if (work >= OL_WORK_WAITING)
            start_task(operation);
        ol_scheduler_update(operation);
    }
    atomic_store_explicit(&queue->pace.is_full, operation != NULL, memory_order_relaxed);
}

/* Each queue goes to the back as it has its turn, so scarce connections go round. */
static void dispatch(ol_scheduler *scheduler)
{
    dispatch_queue(&scheduler->local);
    dispatch_queue(&scheduler->routines);
    const ol_link *last = scheduler->waiting.previous;
    for (ol_link *link = &scheduler->waiting;
         link != last && scheduler->connections < scheduler->max_connections;) {
        link = ol_list_pop(&scheduler->waiting);
        ol_list_append(&scheduler->waiting, link);
        dispatch_queue(OL_CONTAINER_OF(link, ol_queue, link));
    }
}

void ol_scheduler_lock(ol_scheduler *scheduler)
{
    ol_busy_mutex_lock(&scheduler->lock);
}

/* Returns the bells to ring. The callback runs under the lock, so no waiter can free its context
 * first. */
static uint64_t announce_end(objlane_operation *operation)
{
    ol_scheduler *scheduler = operation->scheduler;
    ol_list_remove(&operation->member_link);
    ol_scheduler_meter_bytes(operation);
    if (operation->kind->announce)
        operation->kind->announce(operation);
    atomic_store(&operation->has_ended, true);
    atomic_fetch_add(&scheduler->endings, 1);
    if (operation->on_end)
        operation->on_end(operation->on_end_context);
    pthread_cond_broadcast(&scheduler->any_ended);
    return atomic_load(&operation->bells);
}

/* Waking a thread takes microseconds. Under the lock, that would put the other threads to sleep in
 * turn, and small objects would move at the pace of their waking. */
static void unlock_and_wake(ol_scheduler *scheduler, uint64_t bells)
{
    ol_sleepers sleepers;
    bool wakes = ol_threads_take_unwoken(&scheduler->threads, &sleepers) || bells != 0;
    if (wakes)
        atomic_fetch_add(&scheduler->wakers, 1);
    pthread_mutex_unlock(&scheduler->lock);
    if (!wakes)
        return;
    ol_threads_wake(&scheduler->threads, &sleepers);
    for (; bells; bells &= bells - 1)
        pthread_cond_broadcast(&scheduler->bells[__builtin_ctzll(bells)]);
    atomic_fetch_sub(&scheduler->wakers, 1);
}

void ol_scheduler_unlock(ol_scheduler *scheduler)
{
    for (uint64_t bells = 0;;) {
        dispatch(scheduler);
        meter_activity(scheduler);
        ol_link *link = ol_list_pop(&scheduler->concluding);
        unlock_and_wake(scheduler, bells);
        if (!link)
            return;
        objlane_operation *operation = OL_CONTAINER_OF(link, objlane_operation, queue_link);
        ol_operation_conclude(operation);
        ol_scheduler_lock(scheduler);
        bells = announce_end(operation);
    }
}

objlane_status ol_scheduler_unlock_keeping(ol_scheduler *scheduler, objlane_status status)
{
    ol_error kept = {0};
    ol_error_keep(&kept, status);
    ol_scheduler_unlock(scheduler);
    return ol_error_take(&kept);
}

void ol_task_end(ol_task *task, objlane_status status)
{
    objlane_operation *operation = task->operation;
    ol_scheduler *scheduler = operation->scheduler;
    ol_list_remove(&task->link);
    ol_scheduler_lock(scheduler);
    ol_threads_relieve(&scheduler->threads, task);
    operation->queue->moved_at = ol_now();
    ol_meter_add_timing(&scheduler->meter, &task->io.timing);
    task->io.timing = (ol_timing){0};
    settle(task, status);
    ol_scheduler_update(operation);
    ol_scheduler_unlock(scheduler);
}

void ol_scheduler_submit(objlane_operation *operation)
{
    ol_scheduler *scheduler = operation->scheduler;
    ol_scheduler_lock(scheduler);
    ol_list_append(&scheduler->unfinished, &operation->member_link);
    objlane_status status =
        operation->fence ? ol_stream_watcher_hold(&scheduler->watcher, operation) : OBJLANE_OK;
    if (status != OBJLANE_OK)
        ol_scheduler_fail(operation, status);
    ol_scheduler_update(operation);
    ol_scheduler_unlock(scheduler);
}

/* ---- Closing ---- */

void ol_scheduler_drain(ol_scheduler *scheduler)
{
    ol_scheduler_lock(scheduler);
    OL_LIST_EACH (link, &scheduler->unfinished)
        ol_scheduler_stop(OL_CONTAINER_OF(link, objlane_operation, member_link));
    ol_scheduler_unlock(scheduler);
    pthread_mutex_lock(&scheduler->lock);
    while (!ol_list_is_empty(&scheduler->unfinished))
        ol_condition_wait(&scheduler->any_ended, &scheduler->lock, UINT64_MAX);
    pthread_mutex_unlock(&scheduler->lock);
}

void ol_scheduler_close(ol_scheduler *scheduler)
{
    while (atomic_load(&scheduler->wakers) > 0)
        ol_pause_briefly();
    ol_stream_watcher_close(&scheduler->watcher);
    ol_threads_close(&scheduler->threads);
    ol_scheduler_release(scheduler);
}
