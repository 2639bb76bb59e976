#include "store/http/dialer.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"

enum {
    EVENTS_PER_TURN = 16
};

static ol_dial *dial_of(CURL *easy)
{
    char *owner = NULL;
    curl_easy_getinfo(easy, CURLINFO_PRIVATE, &owner);
    return (ol_dial *)owner;
}

/* A socket that cannot be watched goes silent, and its request is retried as a stall. Failing here
 * would end every connection of the dialer. */
static int watch_socket(CURL *easy, curl_socket_t socket, int what, void *context, void *known)
{
    ol_dialer *dialer = context;
    ol_dial *dial = dial_of(easy);
    struct epoll_event event = {.events = (what & CURL_POLL_IN ? EPOLLIN : 0U) |
                                          (what & CURL_POLL_OUT ? EPOLLOUT : 0U),
                                .data.fd = socket};
    if (dial && (what != CURL_POLL_REMOVE || dial->dialed_socket == socket))
        dial->dialed_socket = what == CURL_POLL_REMOVE ? -1 : socket;
    if (what == CURL_POLL_REMOVE) {
        if (known)
            (void)epoll_ctl(dialer->epoll, EPOLL_CTL_DEL, socket, NULL);
    } else if (!known || epoll_ctl(dialer->epoll, EPOLL_CTL_MOD, socket, &event) != 0) {
        if (epoll_ctl(dialer->epoll, EPOLL_CTL_ADD, socket, &event) != 0)
            (void)epoll_ctl(dialer->epoll, EPOLL_CTL_MOD, socket, &event);
        (void)curl_multi_assign(dialer->multi, socket, dialer);
    }
    return 0;
}

static int set_timer(CURLM *multi, long milliseconds, void *context)
{
    (void)multi;
    ol_dialer *dialer = context;
    if (milliseconds < 0)
        ol_timer_clear(&dialer->timer);
    else
        ol_timer_set(dialer->loop, &dialer->timer,
                     ol_now() + (uint64_t)milliseconds * OL_MILLISECOND);
    return 0;
}

static void drive(ol_dialer *dialer, curl_socket_t socket, int readiness)
{
    int count = 0;
    curl_multi_socket_action(dialer->multi, socket, readiness, &count);
    for (CURLMsg *message; (message = curl_multi_info_read(dialer->multi, &count));) {
        ol_dial *dial = dial_of(message->easy_handle);
        dial->end(dial, message->data.result);
    }
}

static void on_timer(ol_timer *timer)
{
    ol_dialer *dialer = OL_CONTAINER_OF(timer, ol_dialer, timer);
    drive(dialer, CURL_SOCKET_TIMEOUT, 0);
    long milliseconds = -1;
    curl_multi_timeout(dialer->multi, &milliseconds);
    set_timer(dialer->multi, milliseconds, dialer);
}

static void on_sockets(ol_watch *watch, bool has_input)
{
    (void)has_input;
    ol_dialer *dialer = OL_CONTAINER_OF(watch, ol_dialer, watch);
    struct epoll_event events[EVENTS_PER_TURN];
    int count = epoll_wait(dialer->epoll, events, EVENTS_PER_TURN, 0);
    for (int i = 0; i < count; i++)
        drive(dialer, events[i].data.fd,
              (events[i].events & (EPOLLIN | EPOLLHUP | EPOLLERR) ? CURL_CSELECT_IN : 0) |
                  (events[i].events & EPOLLOUT ? CURL_CSELECT_OUT : 0));
}

void ol_dialer_init(ol_dialer *dialer, ol_loop *loop)
{
    *dialer = (ol_dialer){.loop = loop, .epoll = -1, .timer.fire = on_timer};
    ol_watch_init(&dialer->watch, on_sockets);
    ol_list_init(&dialer->timer.link);
}

void ol_dialer_clear(ol_dialer *dialer)
{
    if (dialer->multi)
        curl_multi_cleanup(dialer->multi);
    ol_timer_clear(&dialer->timer);
    ol_watch_end(dialer->loop, &dialer->watch);
    if (dialer->epoll >= 0)
        close(dialer->epoll);
    ol_dialer_init(dialer, dialer->loop);
}

static objlane_status open_multi(ol_dialer *dialer)
{
    dialer->epoll = epoll_create1(EPOLL_CLOEXEC);
    if (dialer->epoll < 0 || !ol_watch_begin(dialer->loop, &dialer->watch, dialer->epoll))
        return ol_fail_errno(errno, "cannot start libcurl");
    errno = 0;
    dialer->multi = curl_multi_init();
    /* Newer versions open descriptors here. */
    if (!dialer->multi && (errno == EMFILE || errno == ENFILE))
        return ol_fail_errno(errno, "cannot start libcurl");
    if (!dialer->multi)
        return ol_fail(OBJLANE_ERR_NO_MEMORY, "libcurl is out of memory or descriptors");
    curl_multi_setopt(dialer->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(dialer->multi, CURLMOPT_SOCKETDATA, dialer);
    curl_multi_setopt(dialer->multi, CURLMOPT_TIMERFUNCTION, set_timer);
    curl_multi_setopt(dialer->multi, CURLMOPT_TIMERDATA, dialer);
    return OBJLANE_OK;
}

/* libcurl's own sockets would leak into programs that the caller starts. */
static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose;
    ol_dial *dial = context;
    int descriptor = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
    dial->socket_errno = descriptor < 0 ? errno : 0;
    return descriptor < 0 ? CURL_SOCKET_BAD : descriptor;
}

static const char *pick_interface(ol_interfaces *interfaces)
{
    if (interfaces->count == 0)
        return NULL;
    return interfaces->names[atomic_fetch_add(&interfaces->next, 1) % interfaces->count];
}

static void set_fixed_options(ol_dial *dial)
{
    CURL *easy = dial->easy;
    curl_easy_setopt(easy, CURLOPT_PRIVATE, dial);
    curl_easy_setopt(easy, CURLOPT_CONNECT_ONLY, 1L);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    /* Each connection picks one of the name's addresses afresh. */
    curl_easy_setopt(easy, CURLOPT_DNS_SHUFFLE_ADDRESSES, 1L);
    curl_easy_setopt(easy, CURLOPT_DNS_CACHE_TIMEOUT, 0L);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, dial);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, dial->message);
}

/* Options that take a string copy it, and so can fail. */
static objlane_status set_destination(CURL *easy, const ol_destination *destination)
{
    const struct {
        CURLoption option;
        const char *value;
    } strings[] = {
        {CURLOPT_URL, destination->origin},
        {CURLOPT_USERAGENT, "objlane/" OBJLANE_VERSION},
        {CURLOPT_INTERFACE, pick_interface(destination->interfaces)},
        {CURLOPT_PROXY, destination->proxy},
        {CURLOPT_NOPROXY, ""},
        /* Even NULL is set, to clear the paths of the machine that built libcurl. */
        {CURLOPT_CAINFO, destination->ca_file},
        {CURLOPT_CAPATH, destination->ca_directory},
        {CURLOPT_PROXY_CAINFO, destination->ca_file},
        {CURLOPT_PROXY_CAPATH, destination->ca_directory},
    };
    for (size_t i = 0; i < OL_COUNT_OF(strings); i++) {
        if (curl_easy_setopt(easy, strings[i].option, strings[i].value) == CURLE_OUT_OF_MEMORY)
            return ol_fail_no_memory();
    }
    return OBJLANE_OK;
}

objlane_status ol_dial_start(ol_dialer *dialer, ol_dial *dial, const ol_destination *destination)
{
    dial->dialed_socket = -1;
    objlane_status status = dialer->multi ? OBJLANE_OK : open_multi(dialer);
    if (status != OBJLANE_OK) {
        ol_dialer_clear(dialer);
        return status;
    }
    dial->easy = curl_easy_init();
    if (!dial->easy)
        return ol_fail_no_memory();
    set_fixed_options(dial);
    status = set_destination(dial->easy, destination);
    if (status != OBJLANE_OK)
        return status;
    CURLMcode code = curl_multi_add_handle(dialer->multi, dial->easy);
    if (code != CURLM_OK)
        return ol_fail(OBJLANE_ERR_NO_MEMORY, "libcurl: %s", curl_multi_strerror(code));
    /* Some versions skip the timer callback when the new deadline equals an earlier one. */
    ol_timer_set(dialer->loop, &dialer->timer, 0);
    return OBJLANE_OK;
}

void ol_dial_close(ol_dialer *dialer, ol_dial *dial)
{
    if (!dial->easy)
        return;
    /* libcurl may close a socket before it says so, when its number can be another's already. */
    if (dial->dialed_socket >= 0) {
        (void)epoll_ctl(dialer->epoll, EPOLL_CTL_DEL, dial->dialed_socket, NULL);
        (void)curl_multi_assign(dialer->multi, dial->dialed_socket, NULL);
    }
    curl_multi_remove_handle(dialer->multi, dial->easy);
    curl_easy_cleanup(dial->easy);
    dial->easy = NULL;
}
