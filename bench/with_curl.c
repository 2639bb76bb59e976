/* The ceiling of any client on libcurl: it fetches an object and discards it, or sends one from
 * memory, and checks nothing but status and length.
 *
 * Arguments: verb=get|put url=URL size=N [ca_bundle=FILE]
 * A run:     threads=N connections=N (for each thread) part_size=N buffer_size=N */
#include "common/common.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_THREADS = 256,
    MAX_CONNECTIONS = 256,
    FILL_BYTES = 2 * MIB
};

/* One connection's request. Only its lane's thread touches it. */
typedef struct {
    CURL *easy;
    const char *source; /* the next byte to send */
    uint64_t remaining;
} request;

typedef struct {
    CURLM *multi;
    request requests[MAX_CONNECTIONS];
} lane;

/* But for next_offset, it changes only between runs. Lanes keep their connections meanwhile. */
typedef struct {
    uint64_t size;
    char *source; /* NULL for a get */
    struct curl_slist *headers;
    uint64_t connections;
    uint64_t part_size;
    atomic_uint_fast64_t next_offset;
    lane lanes[MAX_THREADS];
} job;

static size_t discard(char *data, size_t size, size_t count, void *context)
{
    (void)data;
    request *current = context;
    if (!current->source)
        current->remaining -= size * count;
    return size * count;
}

static size_t supply(char *data, size_t size, size_t count, void *context)
{
    request *current = context;
    size_t length = smaller(size * count, current->remaining);
    memcpy(data, current->source, length);
    current->source += length;
    current->remaining -= length;
    return length;
}

static void prepare_request(const job *work, request *current)
{
    CURL *easy = current->easy = current->easy ? current->easy : curl_easy_init();
    if (!easy)
        fail("cannot start libcurl");
    long buffer_size = (long)number_setting("buffer_size");
    curl_easy_setopt(easy, CURLOPT_URL, text_setting("url", NULL));
    curl_easy_setopt(easy, CURLOPT_PRIVATE, current);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, work->headers);
    curl_easy_setopt(easy, work->source ? CURLOPT_UPLOAD_BUFFERSIZE : CURLOPT_BUFFERSIZE,
                     buffer_size);
    curl_easy_setopt(easy, CURLOPT_UPLOAD, work->source ? 1L : 0L);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, discard);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, current);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, supply);
    curl_easy_setopt(easy, CURLOPT_READDATA, current);
    if (*text_setting("ca_bundle", ""))
        curl_easy_setopt(easy, CURLOPT_CAINFO, text_setting("ca_bundle", NULL));
}

/* False when no part is left. */
static bool start_part(job *work, CURLM *multi, request *current)
{
    uint64_t offset = atomic_fetch_add(&work->next_offset, work->part_size);
    if (offset >= work->size)
        return false;
    current->remaining = smaller(work->part_size, work->size - offset);
    if (work->source) {
        current->source = work->source + offset;
        curl_easy_setopt(current->easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)current->remaining);
    } else {
        char range[48];
        snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, offset,
                 offset + current->remaining - 1);
        curl_easy_setopt(current->easy, CURLOPT_RANGE, range);
    }
    curl_multi_add_handle(multi, current->easy);
    return true;
}

static request *finish_part(CURLM *multi, const CURLMsg *message)
{
    char *owner;
    curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &owner);
    request *current = (request *)owner;
    if (message->data.result != CURLE_OK)
        fail("%s", curl_easy_strerror(message->data.result));
    if (current->remaining != 0)
        fail("a part had the wrong length");
    curl_multi_remove_handle(multi, current->easy);
    return current;
}

static void run_lane(void *context, unsigned thread, uint64_t index)
{
    (void)thread;
    job *work = context;
    lane *own = &work->lanes[index];
    unsigned active = 0;
    for (uint64_t i = 0; i < work->connections; i++)
        active += start_part(work, own->multi, &own->requests[i]);
    while (active > 0) {
        int ignored;
        if (curl_multi_poll(own->multi, NULL, 0, 1000, NULL) != CURLM_OK ||
            curl_multi_perform(own->multi, &ignored) != CURLM_OK)
            fail("libcurl's multi interface failed");
        for (const CURLMsg *message; (message = curl_multi_info_read(own->multi, &ignored));)
            active -= !start_part(work, own->multi, finish_part(own->multi, message));
    }
}

static void run(job *work)
{
    uint64_t threads = number_setting("threads");
    work->connections = number_setting("connections");
    work->part_size = number_setting("part_size");
    work->next_offset = 0;
    if (!threads || threads > MAX_THREADS || !work->connections ||
        work->connections > MAX_CONNECTIONS || !work->part_size)
        fail("threads, connections or part_size is out of range");
    for (lane *own = work->lanes; own < work->lanes + threads; own++) {
        own->multi = own->multi ? own->multi : curl_multi_init();
        curl_multi_setopt(own->multi, CURLMOPT_MAXCONNECTS, (long)MAX_CONNECTIONS);
        for (uint64_t i = 0; i < work->connections; i++)
            prepare_request(work, &own->requests[i]);
    }
    timing start = start_timing();
    in_parallel((unsigned)threads, threads, run_lane, work);
    report(work->size, timing_since(start), "");
}

static void fill_source(void *context, unsigned thread, uint64_t index)
{
    (void)thread;
    job *work = context;
    uint64_t offset = index * FILL_BYTES;
    make_data((uint64_t *)(work->source + offset), offset,
              smaller(FILL_BYTES, work->size - offset));
}

int main(int count, char **arguments)
{
    static job work;
    read_arguments(count, arguments);
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        fail("cannot start libcurl");
    work.size = number_setting("size");
    work.headers = curl_slist_append(NULL, "Expect:");
    if (strcmp(text_setting("verb", NULL), "put") == 0) {
        work.source = allocate_large(work.size);
        in_parallel(core_count(), (work.size + FILL_BYTES - 1) / FILL_BYTES, fill_source, &work);
    }
    printf("{\"version\": \"%s\"}\n", curl_version_info(CURLVERSION_NOW)->version);
    while (next_run())
        run(&work);
    return 0;
}
