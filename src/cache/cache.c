/* A cache's batches, from the submit to the descriptor. A few clerks start their entries, stop them
 * at their deadlines and judge them, so that a submit only copies and queues. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/client.h"
#include "base/cores.h"
#include "base/sized.h"
#include "base/thread.h"
#include "cache/entry.h"

#define WARNING_INTERVAL (10 * OL_SECOND)

enum {
    DEFAULT_LOOKUP_MS = 3000,
    DEFAULT_GET_MS = 10000,
    DEFAULT_PUT_MS = 20000,
    MOST_CLERKS = 4, /* they sum the values of puts, each at the speed of memory */
    VERBS = OBJLANE_CACHE_REMOVE + 1,
    REST_PER_LOOKUP = 3 /* after a silence, lookups rest for so many times their deadline */
};

static const char *const VERB_NAMES[VERBS] = {[OBJLANE_CACHE_GET] = "get",
                                              [OBJLANE_CACHE_PUT] = "put",
                                              [OBJLANE_CACHE_EXISTS] = "lookup",
                                              [OBJLANE_CACHE_REMOVE] = "removal"};

/* One allocation, with the keys' text behind the entries. */
typedef struct batch {
    objlane_cache *cache;
    objlane_cache_verb verb;
    size_t count;
    objlane_status *statuses; /* the caller's */
    uint64_t id;
    uint64_t submitted_at;
    uint64_t deadline;

    /* The cache's lock guards these. */
    ol_link link;       /* in `unstarted`, `ended` or `complete`, or in none */
    ol_link timed_link; /* in `timed` until it is stopped or has ended */
    size_t taken;       /* entries that a clerk has begun to start */
    size_t starting;    /* those that it is still starting */
    size_t holds; /* one for each entry that has not ended, and for each clerk at work on it */
    bool is_stopped;
    ol_error failure; /* the first that is no plain miss */

    /* Each is its starter's. With `starting` at 0 any clerk that has a hold may read them. */
    ol_entry entries[];
} batch;

/* An operation ends under the scheduler's lock and then takes this one, so nobody who holds this
 * one may call the engine. */
struct objlane_cache {
    ol_shelf shelf;
    unsigned fork_generation;
    uint64_t time_for[VERBS];
    int descriptor;
    pthread_t clerks[MOST_CLERKS];
    unsigned clerk_count;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t has_work;
    ol_link unstarted[2]; /* puts are in the second, so that nothing waits for their sums */
    ol_link timed[VERBS]; /* each in the order of its deadlines */
    ol_link ended;        /* to be judged */
    ol_link complete;     /* to be collected; the descriptor is readable while there is one */
    size_t unfinished;    /* batches that are not yet complete */
    uint64_t last_id;
    uint64_t answered_at; /* when the store was last known to answer */
    uint64_t rests_until; /* 0 unless it has been silent since a lookup began */
    uint64_t warned_at;
    uint64_t unreported; /* keys that have failed since then */
    bool is_closing;
};

/* ---- Under the lock ---- */

static void drop_holds(batch *job, size_t count)
{
    job->holds -= count;
    if (job->holds > 0)
        return;
    ol_list_remove(&job->timed_link);
    ol_list_append(&job->cache->ended, &job->link);
}

static void complete(objlane_cache *cache, batch *job)
{
    if (ol_list_is_empty(&cache->complete))
        (void)eventfd_write(cache->descriptor, 1);
    ol_list_append(&cache->complete, &job->link);
}

/* While lookups rest, one at a time goes through to see whether the store is back. */
static bool must_rest(objlane_cache *cache, const batch *job)
{
    if (job->verb != OBJLANE_CACHE_EXISTS || cache->rests_until == 0)
        return false;
    if (job->submitted_at < cache->rests_until)
        return true;
    cache->rests_until = job->deadline;
    return false;
}

static void note_answers(objlane_cache *cache, const batch *job, bool was_answered)
{
    if (was_answered) {
        cache->answered_at = ol_now();
        cache->rests_until = 0;
    } else if (job->verb == OBJLANE_CACHE_EXISTS && job->is_stopped &&
               cache->answered_at < job->submitted_at) {
        cache->rests_until = ol_now() + REST_PER_LOOKUP * cache->time_for[job->verb];
    }
}

/* How many failed keys to tell of now. A store that is down must not fill the log. */
static uint64_t take_unreported(objlane_cache *cache, size_t failed)
{
    cache->unreported += failed;
    uint64_t count = cache->unreported;
    if (failed == 0 || cache->is_closing ||
        (cache->warned_at != 0 && ol_now() < cache->warned_at + WARNING_INTERVAL))
        return 0;
    cache->warned_at = ol_now();
    cache->unreported = 0;
    return count;
}

/* ---- The clerks' jobs. Each begins and ends under the lock, and lets go of it between. ---- */

static void note_end(void *context)
{
    batch *job = context;
    objlane_cache *cache = job->cache;
    pthread_mutex_lock(&cache->lock);
    drop_holds(job, 1);
    if (job->holds == 0)
        pthread_cond_signal(&cache->has_work);
    pthread_mutex_unlock(&cache->lock);
}

/* The last go first, so that none starts in the room that another leaves. */
static void cancel_entries(objlane_cache *cache, batch *job)
{
    pthread_mutex_unlock(&cache->lock);
    for (size_t i = job->taken; i-- > 0;)
        objlane_cancel(job->entries[i].operation);
    pthread_mutex_lock(&cache->lock);
}

static void start_entry(objlane_cache *cache, batch *job)
{
    size_t index = job->taken++;
    if (job->taken == job->count)
        ol_list_remove(&job->link);
    job->starting++;
    job->holds++;
    pthread_mutex_unlock(&cache->lock);
    objlane_status status =
        ol_entry_start(&job->entries[index], &cache->shelf, job->verb, note_end, job);
    job->statuses[index] = status;
    pthread_mutex_lock(&cache->lock);
    ol_error_keep(&job->failure, status);
    if (--job->starting == 0 && job->is_stopped)
        cancel_entries(cache, job);
    drop_holds(job, status == OBJLANE_OK ? 1 : 2);
}

/* If entries are being started, the last of their clerks cancels instead. */
static void stop(objlane_cache *cache, batch *job)
{
    job->is_stopped = true;
    job->holds++;
    ol_list_remove(&job->link);
    ol_list_remove(&job->timed_link);
    if (job->starting == 0)
        cancel_entries(cache, job);
    drop_holds(job, 1 + job->count - job->taken);
}

static bool is_miss(const batch *job, objlane_status status)
{
    return status == OBJLANE_ERR_NOT_FOUND &&
           (job->verb == OBJLANE_CACHE_GET || job->verb == OBJLANE_CACHE_EXISTS);
}

static objlane_status finish_entry(batch *job, size_t index)
{
    const objlane_cache *cache = job->cache;
    objlane_status status = index < job->taken ? job->statuses[index] : OBJLANE_ERR_CANCELLED;
    if (status == OBJLANE_OK)
        status = ol_entry_finish(&job->entries[index], &cache->shelf, job->verb);
    if (status == OBJLANE_ERR_CANCELLED)
        status = ol_fail(OBJLANE_ERR_TIMEOUT, "a batch of %zu at %s was not done in %" PRIu64 " ms",
                         job->count, cache->shelf.folder->shown,
                         cache->time_for[job->verb] / OL_MILLISECOND);
    return status;
}

/* Nothing else holds the batch now. */
static void judge(objlane_cache *cache, batch *job)
{
    pthread_mutex_unlock(&cache->lock);
    size_t failed = 0;
    for (size_t i = 0; i < job->count; i++) {
        objlane_status status = job->statuses[i] = finish_entry(job, i);
        if (status != OBJLANE_OK && !is_miss(job, status)) {
            failed++;
            ol_error_keep(&job->failure, status);
        }
    }
    pthread_mutex_lock(&cache->lock);
    note_answers(cache, job, failed < job->count);
    uint64_t reported = take_unreported(cache, failed);
    if (ol_error_take(&job->failure) != OBJLANE_OK) {
        pthread_mutex_unlock(&cache->lock);
        ol_log(&cache->shelf.client->logger, reported ? OBJLANE_LOG_WARNING : OBJLANE_LOG_DEBUG,
               "cache: a %s failed: %s (failed keys since the last warning: %" PRIu64 ")",
               VERB_NAMES[job->verb], objlane_last_error(), reported ? reported : failed);
        pthread_mutex_lock(&cache->lock);
    }
    complete(cache, job);
    if (--cache->unfinished == 0 && cache->is_closing)
        pthread_cond_broadcast(&cache->has_work);
}

static batch *first_of(const ol_link *list)
{
    return ol_list_is_empty(list) ? NULL : OL_CONTAINER_OF(list->next, batch, link);
}

static batch *next_due(const objlane_cache *cache)
{
    batch *due = NULL;
    for (const ol_link *list = cache->timed; list < cache->timed + VERBS; list++) {
        batch *job = ol_list_is_empty(list) ? NULL : OL_CONTAINER_OF(list->next, batch, timed_link);
        if (job && (!due || job->deadline < due->deadline))
            due = job;
    }
    return due;
}

static void *run_clerk(void *argument)
{
    objlane_cache *cache = argument;
    pthread_mutex_lock(&cache->lock);
    while (!cache->is_closing || cache->unfinished > 0) {
        batch *due = next_due(cache);
        batch *job = NULL;
        if (due && (cache->is_closing || due->deadline <= ol_now()))
            stop(cache, due);
        else if (!ol_list_is_empty(&cache->ended))
            judge(cache, OL_CONTAINER_OF(ol_list_pop(&cache->ended), batch, link));
        else if ((job = first_of(&cache->unstarted[0])) || (job = first_of(&cache->unstarted[1])))
            start_entry(cache, job);
        else
            ol_condition_wait(&cache->has_work, &cache->lock, due ? due->deadline : UINT64_MAX);
    }
    pthread_mutex_unlock(&cache->lock);
    return NULL;
}

/* ---- Public calls ---- */

static void prepare(objlane_cache *cache, const objlane_cache_options *options)
{
    uint64_t put_ms = options->put_ms ? options->put_ms : DEFAULT_PUT_MS;
    uint64_t get_ms = options->get_ms ? options->get_ms : DEFAULT_GET_MS;
    uint64_t lookup_ms = options->lookup_ms ? options->lookup_ms : DEFAULT_LOOKUP_MS;
    cache->time_for[OBJLANE_CACHE_GET] = get_ms * OL_MILLISECOND;
    cache->time_for[OBJLANE_CACHE_PUT] = put_ms * OL_MILLISECOND;
    cache->time_for[OBJLANE_CACHE_EXISTS] = lookup_ms * OL_MILLISECOND;
    cache->time_for[OBJLANE_CACHE_REMOVE] = put_ms * OL_MILLISECOND;
    cache->fork_generation = ol_fork_generation();
    ol_busy_mutex_init(&cache->lock);
    ol_condition_init(&cache->has_work);
    for (size_t i = 0; i < OL_COUNT_OF(cache->unstarted); i++)
        ol_list_init(&cache->unstarted[i]);
    for (size_t i = 0; i < VERBS; i++)
        ol_list_init(&cache->timed[i]);
    ol_list_init(&cache->ended);
    ol_list_init(&cache->complete);
}

static objlane_status start_clerks(objlane_cache *cache)
{
    objlane_status status = OBJLANE_OK;
    uint64_t wanted = ol_min(ol_usable_cores(), MOST_CLERKS);
    while (status == OBJLANE_OK && cache->clerk_count < wanted) {
        status =
            ol_thread_start(&cache->clerks[cache->clerk_count], "objlane-cache", run_clerk, cache);
        cache->clerk_count += status == OBJLANE_OK;
    }
    return status;
}

objlane_status objlane_cache_open(objlane_client *client, const char *url,
                                  const objlane_cache_options *options, objlane_cache **cache)
{
    if (!cache)
        return ol_fail(OBJLANE_ERR_INVALID, "the place for the cache is NULL");
    *cache = NULL;
    objlane_cache_options given;
    objlane_status status = ol_client_check(client);
    if (status == OBJLANE_OK)
        status = ol_sized_read(&given, sizeof given, options, "objlane_cache_options");
    if (status != OBJLANE_OK)
        return status;
    objlane_cache *made = calloc(1, sizeof *made);
    if (!made)
        return ol_fail_no_memory();
    prepare(made, &given);
    made->descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    status = made->descriptor < 0 ? ol_fail_errno(errno, "making the cache's descriptor")
                                  : ol_shelf_init(&made->shelf, client, url, given.request);
    if (status == OBJLANE_OK)
        status = start_clerks(made);
    if (status == OBJLANE_OK)
        *cache = made;
    else
        objlane_cache_close(made);
    return status;
}

static bool is_usable(const objlane_cache *cache)
{
    return cache && cache->fork_generation == ol_fork_generation();
}

void objlane_cache_close(objlane_cache *cache)
{
    if (!is_usable(cache))
        return;
    pthread_mutex_lock(&cache->lock);
    cache->is_closing = true;
    pthread_cond_broadcast(&cache->has_work);
    pthread_mutex_unlock(&cache->lock);
    for (unsigned i = 0; i < cache->clerk_count; i++)
        pthread_join(cache->clerks[i], NULL);
    OL_LIST_EACH (link, &cache->complete)
        free(OL_CONTAINER_OF(link, batch, link));
    if (cache->descriptor >= 0)
        close(cache->descriptor);
    ol_shelf_free(&cache->shelf);
    pthread_cond_destroy(&cache->has_work);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

int objlane_cache_descriptor(const objlane_cache *cache)
{
    return is_usable(cache) ? cache->descriptor : -1;
}

static objlane_status make_batch(objlane_cache_verb verb, const char *const *keys,
                                 const objlane_span *values, size_t count, batch **made)
{
    if ((unsigned)verb >= VERBS)
        return ol_fail(OBJLANE_ERR_INVALID, "there is no verb %d", (int)verb);
    if (count > OBJLANE_MOST_KEYS)
        return ol_fail(OBJLANE_ERR_INVALID, "a batch has at most %d keys", OBJLANE_MOST_KEYS);
    if (count > 0 && !values && (verb == OBJLANE_CACHE_GET || verb == OBJLANE_CACHE_PUT))
        return ol_fail(OBJLANE_ERR_INVALID, "a %s needs values", VERB_NAMES[verb]);
    size_t size = sizeof(batch) + count * sizeof(ol_entry);
    for (size_t i = 0; i < count; i++) {
        if (!keys || !keys[i])
            return ol_fail(OBJLANE_ERR_INVALID, "key %zu is NULL", i);
        size += strlen(keys[i]) + 1;
    }
    batch *job = *made = calloc(1, size);
    if (!job)
        return ol_fail_no_memory();
    job->verb = verb;
    job->holds = job->count = count;
    ol_list_init(&job->link);
    char *text = (char *)(job->entries + count);
    for (size_t i = 0; i < count; i++) {
        job->entries[i] = (ol_entry){
            .key = text, .value = values ? values[i] : (objlane_span){0}, .has_length = values};
        text = stpcpy(text, keys[i]) + 1;
    }
    return OBJLANE_OK;
}

static void enqueue(objlane_cache *cache, batch *job)
{
    job->submitted_at = ol_now();
    job->deadline = job->submitted_at + cache->time_for[job->verb];
    if (job->count == 0 || must_rest(cache, job)) {
        for (size_t i = 0; i < job->count; i++)
            job->statuses[i] = OBJLANE_ERR_TIMEOUT;
        cache->unreported += job->count;
        complete(cache, job);
        return;
    }
    cache->unfinished++;
    ol_list_append(&cache->timed[job->verb], &job->timed_link);
    ol_list_append(&cache->unstarted[job->verb == OBJLANE_CACHE_PUT], &job->link);
}

objlane_status objlane_cache_submit(objlane_cache *cache, objlane_cache_verb verb,
                                    const char *const *keys, const objlane_span *values,
                                    size_t count, objlane_status *statuses, uint64_t *id)
{
    if (!cache || !id || (count > 0 && !statuses))
        return ol_fail(OBJLANE_ERR_INVALID, "the cache or the place for a result is NULL");
    if (!is_usable(cache))
        return ol_fail(OBJLANE_ERR_FORKED, "the cache belongs to the parent process");
    batch *job = NULL;
    objlane_status status = make_batch(verb, keys, values, count, &job);
    if (status != OBJLANE_OK)
        return status;
    job->cache = cache;
    job->statuses = statuses;
    pthread_mutex_lock(&cache->lock);
    *id = job->id = ++cache->last_id;
    enqueue(cache, job);
    pthread_mutex_unlock(&cache->lock);
    if (verb == OBJLANE_CACHE_PUT && count > 1)
        pthread_cond_broadcast(&cache->has_work);
    else
        pthread_cond_signal(&cache->has_work);
    return OBJLANE_OK;
}

size_t objlane_cache_collect(objlane_cache *cache, uint64_t *ids, size_t room)
{
    if (!is_usable(cache) || !ids)
        return 0;
    size_t count = 0;
    pthread_mutex_lock(&cache->lock);
    for (ol_link *link; count < room && (link = ol_list_pop(&cache->complete));) {
        batch *job = OL_CONTAINER_OF(link, batch, link);
        ids[count++] = job->id;
        free(job);
    }
    eventfd_t cleared;
    if (count > 0 && ol_list_is_empty(&cache->complete))
        (void)eventfd_read(cache->descriptor, &cleared);
    pthread_mutex_unlock(&cache->lock);
    return count;
}
