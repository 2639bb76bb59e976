#include "store/http/exchange.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "store/http/bypass.h"

#define HEADER_LIMIT (128 * OL_KIB)

static size_t abandon(ol_exchange *exchange, objlane_status status, size_t answer)
{
    ol_error_keep(&exchange->failure, status);
    return answer;
}

static void read_status_line(ol_exchange *exchange, const char *line, size_t length)
{
    char copy[32] = {0};
    memcpy(copy, line, ol_min(length, sizeof copy - 1));
    const char *at = copy + strcspn(copy, " ");
    at += strspn(at, " ");
    uint64_t status = 0;
    exchange->announced_status = ol_scan_u64(&at, &status) && status < 1000 ? (int)status : 0;
    exchange->bypass.may_reuse = ol_starts_with(copy, "HTTP/1.1");
    ol_headers_reset(&exchange->reply);
}

static objlane_status end_headers(ol_exchange *exchange)
{
    int status = exchange->announced_status;
    bool is_followed = exchange->follows_redirects && status / 100 == 3 &&
                       *ol_headers_find(&exchange->reply, "location");
    exchange->redirects += is_followed;
    if (status < 200 || is_followed)
        return OBJLANE_OK;
    if (exchange->reply.packed.failed)
        return ol_fail_no_memory();
    exchange->status = status;
    exchange->replied_at = ol_now();
    return exchange->hooks->headers(exchange);
}

static size_t on_header(char *line, size_t size, size_t count, void *context)
{
    ol_exchange *exchange = context;
    size_t length = size * count;
    objlane_status status = OBJLANE_OK;
    exchange->header_bytes += length;
    if (exchange->header_bytes > HEADER_LIMIT)
        status = ol_fail(OBJLANE_ERR_SERVER, "the reply's headers exceed the limit of %d KiB",
                         (int)(HEADER_LIMIT / OL_KIB));
    else if (exchange->status != 0)
        return length; /* a trailer */
    else if (length > strlen("HTTP/") && memcmp(line, "HTTP/", strlen("HTTP/")) == 0)
        read_status_line(exchange, line, length);
    else if (length > 0 && (line[0] == '\r' || line[0] == '\n'))
        status = end_headers(exchange);
    else
        ol_headers_add_line(&exchange->reply, line, length);
    return status == OBJLANE_OK ? length : abandon(exchange, status, 0);
}

static size_t on_body(char *data, size_t size, size_t count, void *context)
{
    ol_exchange *exchange = context;
    size_t length = size * count;
    if (exchange->status == 0 || length == 0)
        return length;
    exchange->body_received += length;
    ol_bypass_consider(exchange);
    objlane_status status = exchange->hooks->receive(exchange, data, length);
    return status == OBJLANE_OK ? length : abandon(exchange, status, 0);
}

static size_t on_send(char *buffer, size_t size, size_t count, void *context)
{
    ol_exchange *exchange = context;
    size_t capacity = ol_min(size * count, exchange->body_size - exchange->body_sent);
    if (capacity == 0)
        return 0;
    size_t length = 0;
    objlane_status status = exchange->hooks->send(exchange, buffer, capacity, &length);
    if (status != OBJLANE_OK)
        return abandon(exchange, status, CURL_READFUNC_ABORT);
    exchange->body_sent += length;
    exchange->sent_at = ol_now();
    return length;
}

static int on_seek(void *context, curl_off_t offset, int origin)
{
    ol_exchange *exchange = context;
    if (offset != 0 || origin != SEEK_SET)
        return CURL_SEEKFUNC_FAIL;
    exchange->body_sent = 0;
    exchange->hooks->rewind(exchange);
    return CURL_SEEKFUNC_OK;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the signature is libcurl's
static int on_connected(void *context, char *peer, char *local, int peer_port, int local_port)
{
    (void)peer, (void)local, (void)peer_port, (void)local_port;
    ol_exchange *exchange = context;
    if (exchange->times_sent > 0 && exchange->forbids_resend) {
        ol_error_keep(&exchange->failure, ol_fail(OBJLANE_ERR_NETWORK, "the connection was lost"));
        return CURL_PREREQFUNC_ABORT;
    }
    if (!ol_bypass_connected(exchange))
        return CURL_PREREQFUNC_ABORT;
    exchange->times_sent++;
    exchange->connected_at = exchange->sent_at = ol_now();
    return CURL_PREREQFUNC_OK;
}

/* libcurl's own sockets would leak into programs that the caller starts. */
static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose;
    ol_exchange *exchange = context;
    int descriptor =
        ol_bypass_claim_idle(exchange)
            ? socket(address->family, SOCK_DGRAM | SOCK_CLOEXEC, 0)
            : socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
    exchange->bypass.opened_socket = descriptor;
    exchange->socket_errno = descriptor < 0 ? errno : 0;
    return descriptor < 0 ? CURL_SOCKET_BAD : descriptor;
}

static void on_end(ol_transfer *transfer, CURLcode code)
{
    ol_exchange *exchange = OL_CONTAINER_OF(transfer, ol_exchange, transfer);
    ol_exchange_close(exchange);
    exchange->hooks->end(exchange, code);
}

static objlane_status add_header_line(ol_exchange *exchange, const char *line)
{
    struct curl_slist *longer = curl_slist_append(exchange->sent_headers, line);
    if (!longer)
        return ol_fail_no_memory();
    exchange->sent_headers = longer;
    return OBJLANE_OK;
}

static objlane_status list_headers(ol_exchange *exchange, const ol_headers *headers)
{
    objlane_status status = ol_text_check(&headers->packed);
    /* Waiting for "100 Continue" would cost every upload a round trip. */
    if (status == OBJLANE_OK)
        status = add_header_line(exchange, "Expect:");
    ol_text line = {0};
    for (objlane_pair header = {0}; status == OBJLANE_OK && ol_headers_next(headers, &header);) {
        ol_text_reset(&line);
        ol_text_add(&line, header.name);
        /* "name;" is libcurl's spelling of an empty value. */
        ol_text_add(&line, header.value[strspn(header.value, " ")] ? ": " : ";");
        ol_text_add(&line, header.value + strspn(header.value, " "));
        status = ol_text_check(&line);
        if (status == OBJLANE_OK && ol_has_control_character(line.data))
            status =
                ol_fail(OBJLANE_ERR_INVALID, "header %s holds a control character", header.name);
        if (status == OBJLANE_OK)
            status = add_header_line(exchange, line.data);
    }
    ol_text_free(&line);
    return status;
}

static void set_callbacks(ol_exchange *exchange)
{
    CURL *easy = exchange->transfer.easy;
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, exchange);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, exchange);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, on_send);
    curl_easy_setopt(easy, CURLOPT_READDATA, exchange);
    curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, on_seek);
    curl_easy_setopt(easy, CURLOPT_SEEKDATA, exchange);
    curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, on_connected);
    curl_easy_setopt(easy, CURLOPT_PREREQDATA, exchange);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, exchange);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, exchange->curl_message);
}

/* Options that take a string copy it, and so can fail. Returns whether all were set. */
static bool set_connection(ol_exchange *exchange, const ol_exchange_request *request)
{
    CURL *easy = exchange->transfer.easy;
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    /* HTTP/2 would squeeze the parallel requests into one connection. */
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_FRESH_CONNECT, (long)request->needs_new_connection);
    /* Each new connection picks one of the name's addresses afresh. */
    curl_easy_setopt(easy, CURLOPT_DNS_SHUFFLE_ADDRESSES, 1L);
    curl_easy_setopt(easy, CURLOPT_DNS_CACHE_TIMEOUT, ol_bypass_has_idle(exchange) ? 60L : 0L);
    const struct {
        CURLoption option;
        const char *value;
    } strings[] = {
        {CURLOPT_INTERFACE, request->interface},
        {CURLOPT_PROXY, request->proxy},
        {CURLOPT_NOPROXY, ""},
        /* Even NULL is set, to clear the paths of the machine that built libcurl. */
        {CURLOPT_CAINFO, request->ca_file},
        {CURLOPT_CAPATH, request->ca_directory},
        {CURLOPT_PROXY_CAINFO, request->ca_file},
        {CURLOPT_PROXY_CAPATH, request->ca_directory},
    };
    for (size_t i = 0; i < OL_COUNT_OF(strings); i++) {
        if (curl_easy_setopt(easy, strings[i].option, strings[i].value) == CURLE_OUT_OF_MEMORY)
            return false;
    }
    return true;
}

static bool set_redirects(CURL *easy)
{
    curl_easy_setopt(easy, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(easy, CURLOPT_MAXREDIRS, 10L);
#if LIBCURL_VERSION_NUM >= 0x075500
    return curl_easy_setopt(easy, CURLOPT_REDIR_PROTOCOLS_STR, "http,https") == CURLE_OK;
#else
    return curl_easy_setopt(easy, CURLOPT_REDIR_PROTOCOLS,
                            (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS)) == CURLE_OK;
#endif
}

/* A large buffer saves system calls on a fast connection. Many connections are slow ones. */
static long buffer_size(const ol_loop *loop, uint64_t size)
{
    uint64_t most = ol_loop_load(loop) > 8 ? 128 * OL_KIB : 512 * OL_KIB;
    /* The margin is for the framing, so that a staging slot goes out in whole pieces. */
    return (long)(ol_min(size, most) + 16 * OL_KIB);
}

static bool set_request(ol_exchange *exchange, const ol_exchange_request *request)
{
    CURL *easy = exchange->transfer.easy;
    long buffer =
        buffer_size(exchange->loop, exchange->bypass.is_wanted ? 48 * OL_KIB : request->size);
    if (request->has_body) {
        curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
        curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->size);
        curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, buffer);
    } else {
        curl_easy_setopt(easy, CURLOPT_NOBODY, (long)(strcmp(request->method, "HEAD") == 0));
        curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, buffer);
    }
    /* "a/../b" is a key of its own. */
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, exchange->sent_headers);
    return curl_easy_setopt(easy, CURLOPT_URL, request->url) == CURLE_OK &&
           curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method) == CURLE_OK &&
           curl_easy_setopt(easy, CURLOPT_USERAGENT, "objlane/" OBJLANE_VERSION) == CURLE_OK &&
           (!request->follows_redirects || set_redirects(easy));
}

objlane_status ol_exchange_start(ol_exchange *exchange, const ol_exchange_request *request)
{
    ol_error_clear(&exchange->failure);
    ol_headers_reset(&exchange->reply);
    *exchange = (ol_exchange){.hooks = exchange->hooks,
                              .loop = exchange->loop,
                              .forbids_resend = exchange->forbids_resend,
                              .transfer.end = on_end,
                              .reply = exchange->reply,
                              .follows_redirects = request->follows_redirects,
                              .body_size = request->has_body ? request->size : 0,
                              .started_at = ol_now()};
    ol_bypass_prepare(exchange, request);
    objlane_status status = list_headers(exchange, request->headers);
    if (status == OBJLANE_OK)
        status = ol_transfer_open(exchange->loop, &exchange->transfer);
    if (status == OBJLANE_OK) {
        set_callbacks(exchange);
        bool is_set = set_connection(exchange, request) && set_request(exchange, request);
        status =
            is_set ? ol_transfer_add(exchange->loop, &exchange->transfer) : ol_fail_no_memory();
    }
    if (status != OBJLANE_OK)
        ol_exchange_close(exchange);
    return status;
}

bool ol_exchange_is_open(const ol_exchange *exchange)
{
    return exchange->transfer.easy != NULL || exchange->bypass.is_active;
}

uint64_t ol_exchange_progress(const ol_exchange *exchange)
{
    curl_off_t uploaded = 0;
    if (exchange->transfer.easy)
        curl_easy_getinfo(exchange->transfer.easy, CURLINFO_SIZE_UPLOAD_T, &uploaded);
    return (uint64_t)uploaded + exchange->header_bytes + exchange->body_received;
}

bool ol_exchange_was_sent(const ol_exchange *exchange)
{
    return exchange->times_sent > 1 ||
           (exchange->times_sent == 1 && exchange->body_sent == exchange->body_size);
}

void ol_exchange_close(ol_exchange *exchange)
{
    if (ol_exchange_is_open(exchange))
        ol_bypass_close(exchange);
    ol_transfer_close(exchange->loop, &exchange->transfer);
    curl_slist_free_all(exchange->sent_headers);
    exchange->sent_headers = NULL;
}

void ol_exchange_free(ol_exchange *exchange)
{
    ol_exchange_close(exchange);
    ol_headers_free(&exchange->reply);
    ol_error_clear(&exchange->failure);
}
