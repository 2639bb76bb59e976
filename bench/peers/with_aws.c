/* aws-c-s3 as a contender, with a copy to or from the device. It checks every byte of every get,
 * outside the timing.
 *
 * Arguments: verb=get|put device=DEVICE endpoint=URL ca_bundle=FILE pin=BYTES
 * A run:     task=FILE (see tasks.py), reopen=1 for new clients, and optionally
 *              clients=N threads=N gbps=N part_size=N   for those clients
 *              pinned=1        to receive into pinned memory, of which `pin` bytes are ready
 *              request_size=N  to cut the pieces up, as each request delivers its parts in order
 *              plain=1         for one HTTP request each, and window=N of them at a time */
#include "common/common.h"
#include "common/memory.h"
#include "peers/pinned_pool.h"

#include <aws/auth/credentials.h>
#include <aws/common/uri.h>
#include <aws/http/request_response.h>
#include <aws/io/channel_bootstrap.h>
#include <aws/io/event_loop.h>
#include <aws/io/host_resolver.h>
#include <aws/io/stream.h>
#include <aws/io/tls_channel_handler.h>
#include <aws/s3/s3_client.h>
#include <inttypes.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_CLIENTS = 64,
    DEFAULT_WINDOW = 1024,
    STEP_BYTES = 2 * MIB
};

typedef struct {
    char path[64];
    uint64_t offset;
    uint64_t length;
    uint64_t data_offset; /* in the benchmark's data */
    uint64_t place;       /* in the memory */
    uint64_t received;    /* belongs to the request's callbacks until it has ended */
} piece;

typedef struct {
    piece *pieces;
    size_t count;
    uint64_t bytes;
} task;

/* Changed only by the main thread, while no request is in flight. */
static struct aws_allocator *allocator;
static struct aws_uri endpoint;
static struct aws_s3_client *clients[MAX_CLIENTS];
static size_t client_count;
static bool is_put;
static char *memory;
static char *host_copy; /* of the memory, for puts */
static char *scratch;   /* two steps for each core */

static sem_t free_places; /* in the window */
static sem_t closed_clients;

static void check(bool succeeded, const char *step)
{
    if (!succeeded)
        fail("%s: %s", step, aws_error_str(aws_last_error()));
}

static uint64_t number_or(const char *name, uint64_t fallback)
{
    return number_setting(name) ? number_setting(name) : fallback;
}

static struct aws_byte_cursor cursor(const char *text)
{
    return aws_byte_cursor_from_c_str(text);
}

/* ---- The task and its bytes ------------------------------------------------------------------ */

/* Cuts the pieces at `most` bytes. The caller frees them. */
static task read_task(uint64_t most)
{
    FILE *file = fopen(text_setting("task", NULL), "r");
    if (!file)
        fail("cannot read %s", text_setting("task", NULL));
    task work = {0};
    for (char line[256]; fgets(line, sizeof line, file);) {
        piece next = {0};
        char *rest = line + strcspn(line, " ");
        snprintf(next.path, sizeof next.path, "/%.*s", (int)(rest - line), line);
        next.offset = strtoull(rest, &rest, 10);
        uint64_t left = strtoull(rest, &rest, 10);
        next.data_offset = strtoull(rest, &rest, 10);
        for (; left > 0; left -= next.length) {
            next.length = smaller(left, most);
            next.place = work.bytes;
            work.pieces = reallocarray(work.pieces, work.count + 1, sizeof next);
            if (!work.pieces)
                fail("out of memory");
            work.pieces[work.count++] = next;
            work.bytes += next.length;
            next.offset += next.length;
            next.data_offset += next.length;
        }
    }
    fclose(file);
    return work;
}

static void make_room(uint64_t bytes)
{
    static uint64_t room;
    if (bytes <= room)
        return;
    room = bytes;
    memory = device_allocate(room);
    if (is_put)
        host_copy = device_allocate_pinned(room);
}

static void fill_or_check(void *context, unsigned thread, uint64_t index)
{
    const piece *step = (const piece *)context + index;
    char *expected = scratch + (size_t)thread * 2 * STEP_BYTES;
    char *found = expected + STEP_BYTES;
    make_data((uint64_t *)expected, step->data_offset, step->length);
    if (is_put) {
        device_write(memory + step->place, expected, step->length);
        return;
    }
    device_read(found, memory + step->place, step->length);
    if (memcmp(expected, found, step->length) != 0)
        fail("wrong bytes in %s", step->path);
}

static void fill_or_check_all(void)
{
    task steps = read_task(STEP_BYTES);
    in_parallel(core_count(), steps.count, fill_or_check, steps.pieces);
    free(steps.pieces);
}

/* ---- Clients --------------------------------------------------------------------------------- */

static void on_client_closed(void *user_data)
{
    (void)user_data;
    sem_post(&closed_clients);
}

static void close_clients(void)
{
    for (size_t i = 0; i < client_count; i++)
        aws_s3_client_release(clients[i]);
    for (; client_count > 0; client_count--)
        sem_wait(&closed_clients);
}

/* The caller releases it. */
static struct aws_client_bootstrap *new_bootstrap(void)
{
    struct aws_event_loop_group *loops =
        aws_event_loop_group_new_default(allocator, (uint16_t)number_setting("threads"), NULL);
    check(loops, "starting the event loops");
    struct aws_host_resolver_default_options names = {.max_entries = 8, .el_group = loops};
    struct aws_client_bootstrap_options options = {
        .event_loop_group = loops,
        .host_resolver = aws_host_resolver_new_default(allocator, &names),
    };
    struct aws_client_bootstrap *bootstrap = aws_client_bootstrap_new(allocator, &options);
    check(bootstrap, "making the bootstrap");
    aws_host_resolver_release(options.host_resolver);
    aws_event_loop_group_release(loops);
    return bootstrap;
}

/* NULL without TLS. They last as long as the program. */
static const struct aws_tls_connection_options *tls_options(void)
{
    static struct aws_tls_connection_options connection;
    const char *ca_bundle = text_setting("ca_bundle", "");
    if (*ca_bundle && !connection.ctx) {
        struct aws_tls_ctx_options options;
        aws_tls_ctx_options_init_default_client(&options, allocator);
        check(
            !aws_tls_ctx_options_override_default_trust_store_from_path(&options, NULL, ca_bundle),
            ca_bundle);
        struct aws_tls_ctx *context = aws_tls_client_ctx_new(allocator, &options);
        check(context, "setting up TLS");
        aws_tls_connection_options_init_from_ctx(&connection, context);
        aws_tls_ctx_options_clean_up(&options);
    }
    return *ca_bundle ? &connection : NULL;
}

static void open_clients(void)
{
    bool pinned = number_setting("pinned");
    pinned_pool_reset(pinned ? number_setting("pin") : 0);
    struct aws_credentials_provider_environment_options from_environment = {0};
    struct aws_credentials_provider *keys =
        aws_credentials_provider_new_environment(allocator, &from_environment);
    struct aws_signing_config_aws signing;
    aws_s3_init_default_signing_config(&signing, cursor("us-east-1"), keys);
    struct aws_s3_client_config config = {
        .region = signing.region,
        .signing_config = &signing,
        .tls_mode = tls_options() ? AWS_MR_TLS_ENABLED : AWS_MR_TLS_DISABLED,
        .tls_connection_options = tls_options(),
        .part_size = number_setting("part_size"),
        .throughput_target_gbps = (double)number_setting("gbps"),
        .buffer_pool_factory_fn = pinned ? pinned_pool_new : NULL,
        .shutdown_callback = on_client_closed,
    };
    for (; client_count < smaller(number_or("clients", 1), MAX_CLIENTS); client_count++) {
        config.client_bootstrap = new_bootstrap();
        clients[client_count] = aws_s3_client_new(allocator, &config);
        check(clients[client_count], "making a client");
        aws_client_bootstrap_release(config.client_bootstrap);
    }
    aws_credentials_provider_release(keys);
}

/* ---- Requests -------------------------------------------------------------------------------- */

static int on_body(struct aws_s3_meta_request *request, const struct aws_byte_cursor *body,
                   uint64_t start, void *user_data)
{
    (void)request;
    (void)start;
    piece *each = user_data;
    if (body->len > each->length - each->received)
        fail("too many bytes from %s", each->path);
    device_write(memory + each->place + each->received, body->ptr, body->len);
    each->received += body->len;
    return AWS_OP_SUCCESS;
}

static void on_finish(struct aws_s3_meta_request *request,
                      const struct aws_s3_meta_request_result *result, void *user_data)
{
    if (result->error_code)
        fail("%s: %s (HTTP %d)", ((const piece *)user_data)->path,
             aws_error_str(result->error_code), result->response_status);
    aws_s3_meta_request_release(request);
    sem_post(&free_places);
}

static void add_header(struct aws_http_message *message, const char *name,
                       struct aws_byte_cursor value)
{
    aws_http_message_add_header(message, (struct aws_http_header){cursor(name), value, 0});
}

static void describe_get(struct aws_s3_meta_request_options *options, const piece *each)
{
    char range[64];
    snprintf(range, sizeof range, "bytes=%" PRIu64 "-%" PRIu64, each->offset,
             each->offset + each->length - 1);
    add_header(options->message, "Range", cursor(range));
    options->body_callback = on_body;
}

static void describe_put(struct aws_s3_meta_request_options *options, const piece *each)
{
    char length[24];
    snprintf(length, sizeof length, "%" PRIu64, each->length);
    add_header(options->message, "Content-Length", cursor(length));
    device_read(host_copy + each->place, memory + each->place, each->length);
    struct aws_byte_cursor body = aws_byte_cursor_from_array(host_copy + each->place, each->length);
    if (options->type == AWS_S3_META_REQUEST_TYPE_DEFAULT) {
        options->request_body = body;
        return;
    }
    struct aws_input_stream *stream = aws_input_stream_new_from_cursor(allocator, &body);
    aws_http_message_set_body_stream(options->message, stream);
    aws_input_stream_release(stream);
}

static void start_request(struct aws_s3_client *client, piece *each, bool plain)
{
    struct aws_s3_meta_request_options options = {
        .type = is_put ? AWS_S3_META_REQUEST_TYPE_PUT_OBJECT : AWS_S3_META_REQUEST_TYPE_GET_OBJECT,
        .operation_name = cursor(is_put ? "PutObject" : "GetObject"),
        .message = aws_http_message_new_request(allocator),
        .endpoint = &endpoint,
        .user_data = each,
        .finish_callback = on_finish,
    };
    if (plain)
        options.type = AWS_S3_META_REQUEST_TYPE_DEFAULT;
    aws_http_message_set_request_method(options.message, cursor(is_put ? "PUT" : "GET"));
    aws_http_message_set_request_path(options.message, cursor(each->path));
    add_header(options.message, "Host", *aws_uri_authority(&endpoint));
    (is_put ? describe_put : describe_get)(&options, each);
    check(aws_s3_client_make_meta_request(client, &options), each->path);
    aws_http_message_release(options.message);
}

static void transfer(const task *work)
{
    uint64_t window = number_or("window", DEFAULT_WINDOW);
    bool plain = number_setting("plain");
    for (uint64_t i = 0; i < window; i++)
        sem_post(&free_places);
    for (size_t i = 0; i < work->count; i++) {
        sem_wait(&free_places);
        start_request(clients[i % client_count], &work->pieces[i], plain);
    }
    for (uint64_t i = 0; i < window; i++)
        sem_wait(&free_places);
}

static void run(void)
{
    if (number_setting("reopen") || client_count == 0) {
        close_clients();
        open_clients();
    }
    task work = read_task(number_or("request_size", UINT64_MAX));
    make_room(work.bytes);
    device_clear(memory, work.bytes);
    if (is_put)
        fill_or_check_all();
    timing start = start_timing();
    transfer(&work);
    timing spent = timing_since(start);
    if (!is_put)
        fill_or_check_all();
    report(work.bytes, spent, "");
    free(work.pieces);
}

int main(int count, char **arguments)
{
    read_arguments(count, arguments);
    is_put = strcmp(text_setting("verb", NULL), "put") == 0;
    device_open();
    scratch = device_allocate_pinned((uint64_t)core_count() * 2 * STEP_BYTES);
    sem_init(&free_places, 0, 0);
    sem_init(&closed_clients, 0, 0);
    allocator = aws_default_allocator();
    aws_s3_library_init(allocator);
    struct aws_byte_cursor url = cursor(text_setting("endpoint", NULL));
    check(!aws_uri_init_parse(&endpoint, allocator, &url), "reading the endpoint");
    printf("{\"version\": \"%s\"}\n", AWS_S3_VERSION_TEXT);
    while (next_run())
        run();
    close_clients();
    return 0;
}
