#include "store/http/loop.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/error.h"
#include "base/thread.h"

enum {
    EVENTS_PER_TURN = 64,
    SPARE_HANDLES = 32,
    SCRATCH_SIZE = 128 << 10
};

struct ol_loop {
    int epoll;
    int wakeup;
    CURLM *multi; /* made on first use, since a loop that serves files needs none */
    uint64_t curl_due;
    size_t idle_connections;
    size_t open_transfers;
    ol_link timers; /* sorted by due time */
    CURL *spares[SPARE_HANDLES];
    size_t spare_count;
    ol_idle_sockets idle;
    char *scratch; /* these two are made when the first socket is taken */
    int silent_socket;
};

/* An event names a descriptor, as an odd number, or points to a watch. */
static epoll_data_t tag_descriptor(int descriptor)
{
    return (epoll_data_t){.u64 = (uint64_t)descriptor << 1 | 1};
}

objlane_status ol_loop_create(size_t idle_connections, ol_loop **loop)
{
    ol_loop *made = calloc(1, sizeof *made);
    if (!made)
        return ol_fail_no_memory();
    ol_list_init(&made->timers);
    made->curl_due = UINT64_MAX;
    made->silent_socket = -1;
    made->idle_connections = idle_connections;
    ol_idle_sockets_init(&made->idle, idle_connections);
    made->epoll = epoll_create1(EPOLL_CLOEXEC);
    made->wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct epoll_event event = {.events = EPOLLIN, .data = tag_descriptor(made->wakeup)};
    if (made->epoll < 0 || made->wakeup < 0 ||
        epoll_ctl(made->epoll, EPOLL_CTL_ADD, made->wakeup, &event) != 0) {
        objlane_status status = ol_fail_errno(errno, "cannot set up an I/O thread");
        ol_loop_destroy(made);
        return status;
    }
    *loop = made;
    return OBJLANE_OK;
}

void ol_loop_close_connections(ol_loop *loop)
{
    while (loop->spare_count > 0)
        curl_easy_cleanup(loop->spares[--loop->spare_count]);
    if (loop->multi)
        curl_multi_cleanup(loop->multi);
    loop->multi = NULL;
    ol_idle_sockets_clear(&loop->idle);
    loop->curl_due = UINT64_MAX;
}

void ol_loop_destroy(ol_loop *loop)
{
    ol_loop_close_connections(loop);
    if (loop->epoll >= 0)
        close(loop->epoll);
    if (loop->wakeup >= 0)
        close(loop->wakeup);
    if (loop->silent_socket >= 0)
        close(loop->silent_socket);
    free(loop->scratch);
    free(loop);
}

void ol_loop_wake(ol_loop *loop)
{
    (void)eventfd_write(loop->wakeup, 1);
}

void ol_timer_set(ol_loop *loop, ol_timer *timer, uint64_t due)
{
    ol_list_remove(&timer->link);
    timer->due = due;
    ol_link *later = &loop->timers;
    while (later->previous != &loop->timers &&
           OL_CONTAINER_OF(later->previous, ol_timer, link)->due > due)
        later = later->previous;
    ol_list_append(later, &timer->link);
}

void ol_timer_clear(ol_timer *timer)
{
    ol_list_remove(&timer->link);
}

static uint64_t first_timer_due(const ol_loop *loop)
{
    if (ol_list_is_empty(&loop->timers))
        return UINT64_MAX;
    return OL_CONTAINER_OF(loop->timers.next, ol_timer, link)->due;
}

static ol_transfer *transfer_of(CURL *easy)
{
    char *owner = NULL;
    curl_easy_getinfo(easy, CURLINFO_PRIVATE, &owner);
    return (ol_transfer *)owner;
}

/* Having just sent a request, the kernel delays acknowledgements for up to 40 ms, in the hope of
 * more to send. A server that waits for one in the middle of its reply stalls that long. */
static void acknowledge_promptly(int socket)
{
    int yes = 1;
    (void)setsockopt(socket, IPPROTO_TCP, TCP_QUICKACK, &yes, sizeof yes);
}

/* A socket that cannot be watched goes silent, and its request is retried as a stall. Failing here
 * would end every transfer of the loop. */
static int watch_socket(CURL *easy, curl_socket_t socket, int what, void *context, void *known)
{
    ol_loop *loop = context;
    ol_transfer *transfer = transfer_of(easy);

    struct epoll_event event = {.events = (what & CURL_POLL_IN ? EPOLLIN : 0U) |
                                          (what & CURL_POLL_OUT ? EPOLLOUT : 0U),
                                .data = tag_descriptor(socket)};
    if (transfer && (what != CURL_POLL_REMOVE || transfer->socket == socket)) {
        transfer->socket = what == CURL_POLL_REMOVE ? -1 : socket;
        transfer->events = event.events;
    }
    if (what == CURL_POLL_IN)
        acknowledge_promptly(socket);
    if (what == CURL_POLL_REMOVE) {
        if (known)
            (void)epoll_ctl(loop->epoll, EPOLL_CTL_DEL, socket, NULL);
    } else if (!known || epoll_ctl(loop->epoll, EPOLL_CTL_MOD, socket, &event) != 0) {
        if (epoll_ctl(loop->epoll, EPOLL_CTL_ADD, socket, &event) != 0)
            (void)epoll_ctl(loop->epoll, EPOLL_CTL_MOD, socket, &event);
        (void)curl_multi_assign(loop->multi, socket, loop);
    }
    return 0;
}

static int set_curl_timer(CURLM *multi, long milliseconds, void *context)
{
    (void)multi;
    ol_loop *loop = context;
    loop->curl_due =
        milliseconds < 0 ? UINT64_MAX : ol_now() + (uint64_t)milliseconds * OL_MILLISECOND;
    return 0;
}

static objlane_status open_multi(ol_loop *loop)
{
    errno = 0;
    loop->multi = curl_multi_init();
    /* Newer versions open descriptors here. */
    if (!loop->multi && (errno == EMFILE || errno == ENFILE))
        return ol_fail_errno(errno, "cannot start libcurl");
    if (!loop->multi)
        return ol_fail(OBJLANE_ERR_NO_MEMORY, "libcurl is out of memory or descriptors");
    curl_multi_setopt(loop->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(loop->multi, CURLMOPT_SOCKETDATA, loop);
    curl_multi_setopt(loop->multi, CURLMOPT_TIMERFUNCTION, set_curl_timer);
    curl_multi_setopt(loop->multi, CURLMOPT_TIMERDATA, loop);
    curl_multi_setopt(loop->multi, CURLMOPT_MAXCONNECTS, (long)loop->idle_connections);
    curl_multi_setopt(loop->multi, CURLMOPT_PIPELINING, (long)CURLPIPE_NOTHING);
    return OBJLANE_OK;
}

objlane_status ol_transfer_open(ol_loop *loop, ol_transfer *transfer)
{
    objlane_status status = loop->multi ? OBJLANE_OK : open_multi(loop);
    if (status != OBJLANE_OK)
        return status;
    transfer->easy = loop->spare_count > 0 ? loop->spares[--loop->spare_count] : curl_easy_init();
    if (!transfer->easy)
        return ol_fail_no_memory();
    loop->open_transfers++;
    transfer->socket = -1;
    curl_easy_setopt(transfer->easy, CURLOPT_PRIVATE, transfer);
    return OBJLANE_OK;
}

objlane_status ol_transfer_add(ol_loop *loop, ol_transfer *transfer)
{
    CURLMcode code = curl_multi_add_handle(loop->multi, transfer->easy);
    if (code != CURLM_OK)
        return ol_fail(OBJLANE_ERR_NO_MEMORY, "libcurl: %s", curl_multi_strerror(code));
    /* Some versions skip the timer callback when the new deadline equals an earlier one. */
    loop->curl_due = 0;
    return OBJLANE_OK;
}

/* libcurl may close a socket before it says so, when its number can be another's already. */
static void unwatch_socket(ol_loop *loop, const ol_transfer *transfer)
{
    if (transfer->socket < 0)
        return;
    (void)epoll_ctl(loop->epoll, EPOLL_CTL_DEL, transfer->socket, NULL);
    (void)curl_multi_assign(loop->multi, transfer->socket, NULL);
}

void ol_transfer_close(ol_loop *loop, ol_transfer *transfer)
{
    if (!transfer->easy)
        return;
    unwatch_socket(loop, transfer);
    curl_multi_remove_handle(loop->multi, transfer->easy);
    if (loop->spare_count < SPARE_HANDLES) {
        curl_easy_reset(transfer->easy);
        loop->spares[loop->spare_count++] = transfer->easy;
    } else {
        curl_easy_cleanup(transfer->easy);
    }
    transfer->easy = NULL;
    loop->open_transfers--;
}

bool ol_transfer_uses_socket(const ol_transfer *transfer, int socket)
{
    long port = 0;
    /* An IPv4 address has its port in the same place. */
    struct sockaddr_in6 local = {0};
    socklen_t length = sizeof local;
    return socket >= 0 &&
           curl_easy_getinfo(transfer->easy, CURLINFO_LOCAL_PORT, &port) == CURLE_OK &&
           getsockname(socket, (struct sockaddr *)&local, &length) == 0 &&
           (local.sin6_family == AF_INET || local.sin6_family == AF_INET6) && port != 0 &&
           ntohs(local.sin6_port) == port;
}

static bool prepare_for_taking(ol_loop *loop)
{
    if (!loop->scratch)
        loop->scratch = malloc(SCRATCH_SIZE);
    if (loop->silent_socket < 0)
        loop->silent_socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return loop->scratch && loop->silent_socket >= 0;
}

bool ol_transfer_replace_socket(ol_loop *loop, const ol_transfer *transfer, int socket,
                                int replacement)
{
    /* epoll watches what a descriptor refers to, not its number. */
    bool is_watched = transfer->socket == socket;
    if (is_watched)
        (void)epoll_ctl(loop->epoll, EPOLL_CTL_DEL, socket, NULL);
    bool is_replaced = dup3(replacement, socket, O_CLOEXEC) >= 0;
    struct epoll_event event = {.events = transfer->events, .data = tag_descriptor(socket)};
    if (is_watched)
        (void)epoll_ctl(loop->epoll, EPOLL_CTL_ADD, socket, &event);
    return is_replaced;
}

int ol_transfer_take_socket(ol_loop *loop, const ol_transfer *transfer, int socket)
{
    int taken = prepare_for_taking(loop) ? fcntl(socket, F_DUPFD_CLOEXEC, 0) : -1;
    if (taken < 0 || ol_transfer_replace_socket(loop, transfer, socket, loop->silent_socket))
        return taken;
    close(taken);
    return -1;
}

bool ol_watch_begin(ol_loop *loop, ol_watch *watch)
{
    acknowledge_promptly(watch->socket);
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = watch};
    return epoll_ctl(loop->epoll, EPOLL_CTL_ADD, watch->socket, &event) == 0;
}

void ol_watch_end(ol_loop *loop, ol_watch *watch)
{
    (void)epoll_ctl(loop->epoll, EPOLL_CTL_DEL, watch->socket, NULL);
}

ol_idle_sockets *ol_loop_idle_sockets(ol_loop *loop)
{
    return &loop->idle;
}

char *ol_loop_scratch(ol_loop *loop, size_t *size)
{
    *size = SCRATCH_SIZE;
    return loop->scratch;
}

size_t ol_loop_load(const ol_loop *loop)
{
    return loop->open_transfers;
}

static void drive_curl(ol_loop *loop, curl_socket_t socket, int readiness)
{
    int count = 0;
    curl_multi_socket_action(loop->multi, socket, readiness, &count);
    for (CURLMsg *message; (message = curl_multi_info_read(loop->multi, &count));) {
        ol_transfer *transfer = transfer_of(message->easy_handle);
        transfer->end(transfer, message->data.result);
    }
}

static int readiness_of(uint32_t events)
{
    return (events & (EPOLLIN | EPOLLHUP | EPOLLERR) ? CURL_CSELECT_IN : 0) |
           (events & EPOLLOUT ? CURL_CSELECT_OUT : 0);
}

static int wait_for_events(ol_loop *loop, uint64_t patience, struct epoll_event *events)
{
    uint64_t now = ol_now();
    uint64_t due = ol_min(loop->curl_due, first_timer_due(loop));
    uint64_t wait = ol_min(ol_min(patience, 60 * OL_SECOND), due > now ? due - now : 0);
    ol_fork_guard_leave();
    int count =
        epoll_wait(loop->epoll, events, EVENTS_PER_TURN, (int)ol_divide_up(wait, OL_MILLISECOND));
    ol_fork_guard_enter();
    return count;
}

static void handle_event(ol_loop *loop, const struct epoll_event *event)
{
    int descriptor = (int)(event->data.u64 >> 1);
    eventfd_t ignored = 0;
    if (!(event->data.u64 & 1))
        ((ol_watch *)event->data.ptr)->ready(event->data.ptr);
    else if (descriptor == loop->wakeup)
        (void)eventfd_read(loop->wakeup, &ignored);
    else
        drive_curl(loop, descriptor, readiness_of(event->events));
}

bool ol_loop_turn(ol_loop *loop, uint64_t patience)
{
    struct epoll_event events[EVENTS_PER_TURN];
    int count = wait_for_events(loop, patience, events);
    /* Timers are judged as of this moment, so time spent on ready sockets is nobody's silence. */
    uint64_t now = ol_now();
    for (int i = 0; i < count; i++)
        handle_event(loop, &events[i]);
    if (loop->curl_due <= now) {
        loop->curl_due = UINT64_MAX;
        drive_curl(loop, CURL_SOCKET_TIMEOUT, 0);
        long milliseconds = -1;
        curl_multi_timeout(loop->multi, &milliseconds);
        set_curl_timer(loop->multi, milliseconds, loop);
    }
    while (first_timer_due(loop) <= now) {
        ol_timer *timer = OL_CONTAINER_OF(ol_list_pop(&loop->timers), ol_timer, link);
        timer->fire(timer);
    }
    return count > 0;
}
