#include "engine/threads.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/thread.h"
#include "engine/scheduler.h"

#define SMALL_TRANSFER OL_MIB

enum {
    /* The requests that open a model, for its index and its folder's listing, need no more. */
    LIGHT_USE_THREADS = 2,
    EXPECTED_DESCRIPTORS = 1024
};

/* The tasks of the same queue count first, since those of another may only be waiting for a slow
 * server. */
static uint64_t burden(const struct ol_thread_pool *pool, const unsigned *queue_loads,
                       unsigned index)
{
    return (queue_loads ? (uint64_t)queue_loads[index] << 32 : 0) + pool->loads[index];
}

/* A tie goes to this thread, which needs no waking, and else to the lowest, so that light use stays
 * on one warm connection. */
static unsigned least_loaded(const struct ol_thread_pool *pool, const unsigned *queue_loads,
                             unsigned usable)
{
    unsigned best = 0;
    for (unsigned i = 1; i < ol_min(pool->started, usable); i++) {
        uint64_t own = burden(pool, queue_loads, i);
        uint64_t least = burden(pool, queue_loads, best);
        if (own < least || (own == least && ol_io_thread_is_current(pool->threads[i])))
            best = i;
    }
    return best;
}

static objlane_status add_thread(ol_threads *threads, ol_pool_id id)
{
    struct ol_thread_pool *pool = &threads->pools[id];
    if (pool->started == 0)
        threads->settings.banks[id].unserved = pool->size;
    objlane_status status =
        ol_io_thread_create(&threads->settings, id, pool->started, &pool->threads[pool->started]);
    pool->started += status == OBJLANE_OK;
    return status;
}

static void warm_range(ol_threads *threads, ol_pool_id id, unsigned first, unsigned end)
{
    const struct ol_thread_pool *pool = &threads->pools[id];
    while (pool->started < end && add_thread(threads, id) == OBJLANE_OK) {
    }
    for (unsigned i = first; i < pool->started; i++)
        ol_io_thread_warm(pool->threads[i], threads->warm_device);
}

/* Each time that a process with threads outgrows its table of descriptors, at 64, 128 and 256, the
 * kernel takes some 20 ms to double it, and no connection can be made meanwhile. */
static void grow_descriptor_table(void)
{
    struct rlimit limit;
    int low = getrlimit(RLIMIT_NOFILE, &limit) == 0 ? eventfd(0, EFD_CLOEXEC) : -1;
    if (low < 0)
        return;
    int high = fcntl(low, F_DUPFD_CLOEXEC, (int)ol_min(limit.rlim_cur, EXPECTED_DESCRIPTORS) - 1);
    if (high >= 0)
        close(high);
    close(low);
}

static void *prepare(void *argument)
{
    ol_threads *threads = argument;
    grow_descriptor_table();
    ol_scheduler_lock(threads->settings.scheduler);
    threads->preparation = OL_PREPARED;
    for (ol_pool_id id = 0; id < OL_POOL_COUNT; id++) {
        if (threads->wants_warming[id])
            warm_range(threads, id, 0, threads->pools[id].size);
    }
    ol_scheduler_unlock(threads->settings.scheduler);
    return NULL;
}

static void start_preparing(ol_threads *threads)
{
    if (threads->preparation == OL_UNPREPARED &&
        ol_thread_start(&threads->preparer, "objlane-prepare", prepare, threads) == OBJLANE_OK)
        threads->preparation = OL_PREPARING;
}

void ol_threads_warm(ol_threads *threads, ol_pool_id id, int device)
{
    unsigned size = threads->pools[id].size;
    threads->wants_warming[id] = true;
    threads->warm_device = device;
    atomic_store(&threads->settings.banks[id].is_wanted, true);
    if (threads->preparation == OL_PREPARED)
        warm_range(threads, id, 0, size);
    else /* One that will not be needed at once pins the memory of all. */
        warm_range(threads, id, LIGHT_USE_THREADS, (unsigned)ol_min(size, LIGHT_USE_THREADS + 1));
    start_preparing(threads);
}

static void hand_over(ol_threads *threads, ol_pool_id id, unsigned index, ol_task *task)
{
    if (ol_io_thread_give(threads->pools[id].threads[index], task))
        threads->unwoken.of_pool[id] |= UINT64_C(1) << index;
}

objlane_status ol_threads_give(ol_threads *threads, ol_task *task)
{
    ol_pool_id id = task->kind->pool;
    if (id == OL_POOL_LOOPS && ol_store_of(task->operation)->blocks)
        id = OL_POOL_WORKERS;
    struct ol_thread_pool *pool = &threads->pools[id];
    unsigned *queue_loads = id == OL_POOL_LOOPS ? task->operation->queue->loads : NULL;
    bool is_small = id == OL_POOL_LOOPS && task->operation->plan.bytes < SMALL_TRANSFER;
    unsigned usable = is_small ? threads->for_small : pool->size;
    unsigned index = least_loaded(pool, queue_loads, usable);
    if (pool->started < usable && (pool->started == 0 || pool->loads[index] > 0)) {
        objlane_status status = add_thread(threads, id);
        if (status == OBJLANE_OK)
            index = pool->started - 1;
        if (pool->started == 0)
            return status;
        if (pool->started > LIGHT_USE_THREADS)
            start_preparing(threads);
    }
    if (id == OL_POOL_ROUTES && pool->loads[index] > 0) {
        ol_list_append(&threads->backlog, &task->link);
        return OBJLANE_OK;
    }
    pool->loads[index]++;
    if (queue_loads)
        queue_loads[index]++;
    hand_over(threads, id, index, task);
    return OBJLANE_OK;
}

bool ol_threads_take_unwoken(ol_threads *threads, ol_sleepers *sleepers)
{
    uint64_t any = 0;
    *sleepers = threads->unwoken;
    for (int id = 0; id < OL_POOL_COUNT; id++)
        any |= sleepers->of_pool[id];
    if (any)
        threads->unwoken = (ol_sleepers){0};
    return any != 0;
}

void ol_threads_wake(const ol_threads *threads, const ol_sleepers *sleepers)
{
    for (int id = 0; id < OL_POOL_COUNT; id++) {
        for (uint64_t left = sleepers->of_pool[id]; left; left &= left - 1)
            ol_io_thread_wake(threads->pools[id].threads[__builtin_ctzll(left)]);
    }
}

void ol_threads_relieve(ol_threads *threads, const ol_task *task)
{
    ol_pool_id id = ol_io_thread_pool(task->thread);
    unsigned index = ol_io_thread_index(task->thread);
    ol_link *next = id == OL_POOL_ROUTES ? ol_list_pop(&threads->backlog) : NULL;
    if (next)
        hand_over(threads, id, index, OL_CONTAINER_OF(next, ol_task, link));
    else
        threads->pools[id].loads[index]--;
    if (id == OL_POOL_LOOPS)
        task->operation->queue->loads[index]--;
}

void ol_threads_alert(ol_threads *threads)
{
    const struct ol_thread_pool *pool = &threads->pools[OL_POOL_LOOPS];
    for (unsigned i = 0; i < pool->started; i++) {
        if (pool->loads[i] > 0)
            ol_io_thread_alert(pool->threads[i]);
    }
}

void ol_threads_close(ol_threads *threads)
{
    ol_scheduler_lock(threads->settings.scheduler);
    bool has_preparer = threads->preparation != OL_UNPREPARED;
    ol_scheduler_unlock(threads->settings.scheduler);
    if (has_preparer)
        pthread_join(threads->preparer, NULL);
    for (int id = 0; id < OL_POOL_COUNT; id++) {
        for (unsigned i = 0; i < threads->pools[id].started; i++)
            ol_io_thread_destroy(threads->pools[id].threads[i]);
        ol_unpin(&threads->settings.banks[id].pinned);
    }
}
