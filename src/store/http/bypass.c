#include "store/http/bypass.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Below this, the copy costs less than the takeover. */
#define SMALLEST_BODY OL_MIB

/* A slow connection wakes its thread only for this much, so reads and GPU copies stay large. A
 * timer collects what is left below it. */
#define LOW_WATER OL_MIB
#define SWEEP_INTERVAL (15 * OL_MILLISECOND)

/* Then the thread's other connections get their turn. */
#define BYTES_PER_TURN (2 * OL_MIB)

static void end(ol_exchange *exchange, CURLcode code)
{
    ol_exchange_close(exchange);
    exchange->hooks->end(exchange, code);
}

static uint64_t remaining(const ol_exchange *exchange)
{
    return exchange->bypass.body_size - exchange->body_received;
}

static void set_low_water(ol_bypass *bypass, uint64_t remaining_bytes)
{
    int level = (int)ol_clamp(remaining_bytes, 1, LOW_WATER);
    if (level != bypass->low_water)
        (void)setsockopt(bypass->watch.socket, SOL_SOCKET, SO_RCVLOWAT, &level, sizeof level);
    bypass->low_water = level;
}

static void end_broken(ol_exchange *exchange, int error_number)
{
    char scratch[64];
    (void)snprintf(exchange->curl_message, sizeof exchange->curl_message,
                   "%s, with %" PRIu64 " bytes of the reply to come",
                   error_number ? strerror_r(error_number, scratch, sizeof scratch)
                                : "the server closed the connection",
                   remaining(exchange));
    end(exchange, CURLE_RECV_ERROR);
}

static char *find_room(ol_exchange *exchange, size_t *length)
{
    *length = remaining(exchange);
    char *room = exchange->hooks->offer_room(exchange, length);
    if (!room) {
        room = ol_loop_scratch(exchange->loop, length);
        *length = ol_min(*length, remaining(exchange));
    }
    return room;
}

static void read_body(ol_exchange *exchange)
{
    uint64_t stop = ol_min(exchange->body_received + BYTES_PER_TURN, exchange->bypass.body_size);
    for (bool may_have_more = true; may_have_more && exchange->body_received < stop;) {
        size_t length = 0;
        char *room = find_room(exchange, &length);
        ssize_t count = recv(exchange->bypass.watch.socket, room, length, MSG_DONTWAIT);
        if (count < 0 && (errno == EAGAIN || errno == EINTR))
            break;
        if (count <= 0) {
            end_broken(exchange, count < 0 ? errno : 0);
            return;
        }
        exchange->body_received += (size_t)count;
        ol_error_keep(&exchange->failure, exchange->hooks->receive(exchange, room, (size_t)count));
        if (exchange->failure.status != OBJLANE_OK) {
            end(exchange, CURLE_WRITE_ERROR);
            return;
        }
        may_have_more = (size_t)count == length;
    }
    set_low_water(&exchange->bypass, remaining(exchange));
    if (remaining(exchange) == 0)
        end(exchange, CURLE_OK);
    else
        ol_timer_set(exchange->loop, &exchange->bypass.timer, ol_now() + SWEEP_INTERVAL);
}

static void on_readable(ol_watch *watch)
{
    read_body(OL_CONTAINER_OF(watch, ol_exchange, bypass.watch));
}

/* libcurl has returned, after passing on what it had read. */
static void take_over(ol_exchange *exchange)
{
    curl_off_t read_by_curl = -1;
    curl_easy_getinfo(exchange->transfer.easy, CURLINFO_SIZE_DOWNLOAD_T, &read_by_curl);
    ol_transfer_close(exchange->loop, &exchange->transfer);
    if ((uint64_t)read_by_curl != exchange->body_received)
        end_broken(exchange, EPROTO);
    else if (!ol_watch_begin(exchange->loop, &exchange->bypass.watch))
        end_broken(exchange, errno);
    else
        read_body(exchange);
}

static void on_timer(ol_timer *timer)
{
    ol_exchange *exchange = OL_CONTAINER_OF(timer, ol_exchange, bypass.timer);
    if (exchange->transfer.easy)
        take_over(exchange);
    else
        read_body(exchange);
}

void ol_bypass_prepare(ol_exchange *exchange, const ol_exchange_request *request)
{
    ol_bypass *bypass = &exchange->bypass;
    *bypass = (ol_bypass){.claimed_socket = -1,
                          .opened_socket = -1,
                          .low_water = 1,
                          .watch.ready = on_readable,
                          .timer.fire = on_timer};
    ol_list_init(&bypass->timer.link);
    if (!ol_starts_with(request->url, "http://") || *request->proxy || request->interface ||
        exchange->forbids_resend)
        return;
    size_t length = strlen("http://") + strcspn(request->url + strlen("http://"), "/?#");
    if (length >= sizeof bypass->origin)
        return;
    memcpy(bypass->origin, request->url, length);
    bypass->is_wanted = request->wants_bypass && request->size >= SMALLEST_BODY;
    bypass->may_claim_idle = bypass->is_wanted && !request->needs_new_connection;
}

bool ol_bypass_has_idle(ol_exchange *exchange)
{
    return exchange->bypass.may_claim_idle &&
           ol_idle_sockets_has(ol_loop_idle_sockets(exchange->loop), exchange->bypass.origin);
}

bool ol_bypass_claim_idle(ol_exchange *exchange)
{
    ol_bypass *bypass = &exchange->bypass;
    /* A later connection is for a redirect, or takes the place of one that was dead. */
    if (bypass->may_claim_idle && exchange->times_sent == 0 && bypass->claimed_socket < 0)
        bypass->claimed_socket =
            ol_idle_sockets_take(ol_loop_idle_sockets(exchange->loop), bypass->origin);
    return bypass->claimed_socket >= 0;
}

bool ol_bypass_connected(ol_exchange *exchange)
{
    ol_bypass *bypass = &exchange->bypass;
    bypass->was_given_idle = bypass->claimed_socket >= 0;
    if (!bypass->was_given_idle)
        return true;
    /* libcurl's idea of this connection's addresses is wrong, so it must not keep it. */
    curl_easy_setopt(exchange->transfer.easy, CURLOPT_FORBID_REUSE, 1L);
    bool is_given = ol_transfer_uses_socket(&exchange->transfer, bypass->opened_socket) &&
                    ol_transfer_replace_socket(exchange->loop, &exchange->transfer,
                                               bypass->opened_socket, bypass->claimed_socket);
    close(bypass->claimed_socket);
    bypass->claimed_socket = -1;
    return is_given;
}

static int find_connection(const ol_exchange *exchange)
{
    const ol_transfer *transfer = &exchange->transfer;
    int opened = exchange->bypass.opened_socket;
    if (exchange->bypass.was_given_idle || ol_transfer_uses_socket(transfer, opened))
        return opened;
    return ol_transfer_uses_socket(transfer, transfer->socket) ? transfer->socket : -1;
}

static bool is_plain_body(ol_exchange *exchange)
{
    const ol_headers *reply = &exchange->reply;
    curl_off_t size = -1;
    curl_easy_getinfo(exchange->transfer.easy, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &size);
    exchange->bypass.body_size = (uint64_t)size;
    return exchange->redirects == 0 && exchange->status / 100 == 2 &&
           size >= (curl_off_t)SMALLEST_BODY &&
           (uint64_t)size == ol_headers_find_number(reply, "content-length") &&
           !*ol_headers_find(reply, "transfer-encoding");
}

void ol_bypass_consider(ol_exchange *exchange)
{
    ol_bypass *bypass = &exchange->bypass;
    if (!bypass->is_wanted)
        return;
    /* libcurl's buffer must not hold the rest, or it would finish on the silent socket. */
    if (!is_plain_body(exchange) || remaining(exchange) < SMALLEST_BODY / 2) {
        bypass->is_wanted = false;
        return;
    }
    int connection = find_connection(exchange);
    bypass->watch.socket =
        connection < 0 ? -1
                       : ol_transfer_take_socket(exchange->loop, &exchange->transfer, connection);
    if (bypass->watch.socket < 0)
        return;
    bypass->is_wanted = false;
    bypass->is_active = true;
    bypass->may_reuse &= !strcasestr(ol_headers_find(&exchange->reply, "connection"), "close");
    ol_timer_set(exchange->loop, &bypass->timer, 0);
}

void ol_bypass_close(ol_exchange *exchange)
{
    ol_bypass *bypass = &exchange->bypass;
    ol_timer_clear(&bypass->timer);
    if (bypass->claimed_socket >= 0)
        close(bypass->claimed_socket);
    bypass->claimed_socket = -1;
    if (!bypass->is_active)
        return;
    bypass->is_active = false;
    ol_watch_end(exchange->loop, &bypass->watch);
    if (bypass->may_reuse && remaining(exchange) == 0 && bypass->low_water == 1)
        ol_idle_sockets_add(ol_loop_idle_sockets(exchange->loop), bypass->origin,
                            bypass->watch.socket);
    else
        close(bypass->watch.socket);
}
