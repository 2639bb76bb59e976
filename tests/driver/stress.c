/* Many threads on one client.
 *
 *   stress queue PREFIX COUNT    each thread queues COUNT gets before it waits for any
 *   stress churn PREFIX COUNT    COUNT times: get, put, cancel and close, all at once
 *
 * Objects go under the URL PREFIX. The exit status is 1 if a status or a byte was wrong. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "objlane.h"

enum {
    THREADS = 8,
    SOURCE_SIZE = 6 << 20, /* two parts of an upload */
    JOBS_PER_ROUND = 6,
    URL_MAX = 512
};

typedef struct job {
    objlane_operation *operation;
    objlane_extent extent;
    bool is_put;
    objlane_status expected;
    char url[URL_MAX];
} job;

typedef struct worker {
    pthread_t thread;
    unsigned index;
    unsigned seed;
} worker;

/* Written only while no worker runs. */
static unsigned char source[SOURCE_SIZE];
static const char *prefix;
static size_t count;
static objlane_client *client;

static pthread_barrier_t all_started;
static atomic_long started;
static atomic_long ended;

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "stress: %s (last error: %s)\n", what, objlane_last_error());
    _exit(1);
}

static void count_end(void *context)
{
    (void)context;
    atomic_fetch_add_explicit(&ended, 1, memory_order_relaxed);
}

static void start(job *work, uint64_t part_size)
{
    work->extent.memory = malloc(work->extent.length);
    require(work->extent.memory != NULL, "out of memory");
    if (work->is_put)
        memcpy(work->extent.memory, source, work->extent.length);
    objlane_request request = {
        .struct_size = sizeof request, .part_size = part_size, .on_end = count_end};
    objlane_status status = (work->is_put ? objlane_start_put : objlane_start_get)(
        client, work->url, &work->extent, 1, &request, &work->operation);
    require(status == OBJLANE_OK, "an operation did not start");
    atomic_fetch_add_explicit(&started, 1, memory_order_relaxed);
}

/* One get in five is of an absent object, and one in five is past the end. */
static void start_get(job *work, unsigned *seed, unsigned longest)
{
    *work = (job){.extent.offset = rand_r(seed) % (SOURCE_SIZE - longest)};
    work->extent.length = 1 + rand_r(seed) % longest;
    snprintf(work->url, URL_MAX, "%ssource", prefix);
    int kind = rand_r(seed) % 5;
    if (kind == 0) {
        snprintf(work->url, URL_MAX, "%sabsent-%d", prefix, rand_r(seed));
        work->expected = OBJLANE_ERR_NOT_FOUND;
    } else if (kind == 1) {
        work->extent.offset += SOURCE_SIZE;
        work->expected = OBJLANE_ERR_RANGE;
    }
    start(work, 128 << 10);
}

static void start_put(job *work, worker *self, size_t number)
{
    bool is_multipart = rand_r(&self->seed) % 8 == 0;
    *work = (job){.is_put = true,
                  .extent.length = is_multipart ? SOURCE_SIZE : 1 + rand_r(&self->seed) % 100000};
    snprintf(work->url, URL_MAX, "%sput-%u-%zu", prefix, self->index, number);
    start(work, OBJLANE_MIN_APPEND);
}

/* The memory is freed before the operation is, so a sanitizer sees any later use of it. */
static void finish(job *work, bool may_be_cancelled)
{
    objlane_status status = objlane_wait(work->operation, 120000, NULL);
    bool is_cancelled =
        status == OBJLANE_ERR_CANCELLED || (work->is_put && status == OBJLANE_ERR_UNCERTAIN);
    require(status == work->expected || (may_be_cancelled && is_cancelled),
            objlane_status_name(status));
    if (status != OBJLANE_OK)
        require(strstr(objlane_last_error(), work->url), "an error names another object");
    else
        require(memcmp(work->extent.memory, source + work->extent.offset, work->extent.length) == 0,
                "wrong bytes");
    free(work->extent.memory);
    objlane_operation_free(work->operation);
}

static void *queue_gets(void *argument)
{
    worker *self = argument;
    job *jobs = calloc(count, sizeof *jobs);
    objlane_operation **waiting = calloc(count, sizeof(void *));
    require(jobs && waiting, "out of memory");
    for (size_t i = 0; i < count; i++) {
        start_get(&jobs[i], &self->seed, 2000);
        waiting[i] = jobs[i].operation;
    }
    pthread_barrier_wait(&all_started);
    for (size_t left = count; left > 0; left--) {
        size_t i = count;
        require(objlane_wait_any(waiting, count, 120000, &i) == OBJLANE_OK && waiting[i],
                "no operation ended");
        require(objlane_wait(waiting[i], 0, NULL) != OBJLANE_PENDING, "wait_any was early");
        finish(&jobs[i], false);
        waiting[i] = NULL;
    }
    free((void *)waiting);
    free(jobs);
    return NULL;
}

static void *churn(void *argument)
{
    worker *self = argument;
    job jobs[JOBS_PER_ROUND];
    for (size_t i = 0; i < JOBS_PER_ROUND; i++) {
        if (i % 2 == 0)
            start_get(&jobs[i], &self->seed, 1 << 20);
        else
            start_put(&jobs[i], self, i);
        objlane_operation *earlier = jobs[rand_r(&self->seed) % (i + 1)].operation;
        objlane_wait(earlier, rand_r(&self->seed) % 20, NULL);
        if (rand_r(&self->seed) % 3 == 0)
            objlane_cancel(earlier);
    }
    pthread_barrier_wait(&all_started); /* from here on the client is being closed */
    for (size_t i = 0; i < JOBS_PER_ROUND; i++) {
        uint64_t done = 0;
        uint64_t total = 0;
        objlane_progress(jobs[i].operation, &done, &total);
        require(done <= total, "progress is past its total");
        if (rand_r(&self->seed) % 3 == 0)
            objlane_cancel(jobs[i].operation);
        finish(&jobs[i], true);
    }
    return NULL;
}

static void run_round(void *(*run)(void *), unsigned round)
{
    objlane_options options = {
        .struct_size = sizeof options, .threads = 3, .max_connections = 24, .timeout_ms = 60000};
    require(objlane_open(&options, &client) == OBJLANE_OK, "no client");
    worker workers[THREADS];
    for (unsigned i = 0; i < THREADS; i++) {
        workers[i] = (worker){.index = i, .seed = round * THREADS + i};
        require(pthread_create(&workers[i].thread, NULL, run, &workers[i]) == 0, "no thread");
    }
    pthread_barrier_wait(&all_started);
    if (run == churn)
        objlane_close(client);
    for (unsigned i = 0; i < THREADS; i++)
        pthread_join(workers[i].thread, NULL);
    if (run != churn)
        objlane_close(client);
}

static void store_source(void)
{
    unsigned seed = 1;
    for (size_t i = 0; i < sizeof source; i += sizeof(int)) {
        int word = rand_r(&seed);
        memcpy(source + i, &word, sizeof word);
    }
    require(objlane_open(NULL, &client) == OBJLANE_OK, "no client");
    job work = {.is_put = true, .extent.length = SOURCE_SIZE};
    snprintf(work.url, URL_MAX, "%ssource", prefix);
    start(&work, 0);
    finish(&work, false);
    objlane_close(client);
}

int main(int argc, char **argv)
{
    require(argc == 4, "usage: stress queue|churn PREFIX COUNT");
    prefix = argv[2];
    count = strtoul(argv[3], NULL, 10);
    pthread_barrier_init(&all_started, NULL, THREADS + 1);
    store_source();
    if (strcmp(argv[1], "queue") == 0) {
        run_round(queue_gets, 0);
    } else {
        for (unsigned round = 0; round < count; round++)
            run_round(churn, round);
    }
    require(started == ended, "on_end did not run once for each operation");
    printf("%ld\n", (long)ended);
    return 0;
}
