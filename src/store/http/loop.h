/* One thread's event loop: its connections, on libcurl and epoll, and its timers. Only
 * ol_loop_wake() may be called from another thread. */
#ifndef OL_STORE_HTTP_LOOP_H
#define OL_STORE_HTTP_LOOP_H

#include <curl/curl.h>

#include "base/list.h"
#include "objlane.h"
#include "store/http/idle.h"

typedef struct ol_loop ol_loop;

typedef struct ol_timer {
    ol_link link;
    uint64_t due;
    void (*fire)(struct ol_timer *timer);
} ol_timer;

/* A request on the loop. `end` runs once it has left the loop, with `easy` still valid. */
typedef struct ol_transfer {
    CURL *easy;
    int socket; /* the last that libcurl had watched for it, while it is; else -1 */
    uint32_t events;
    void (*end)(struct ol_transfer *transfer, CURLcode code);
} ol_transfer;

/* A socket that is read without libcurl. Only its own `ready`, a timer, or code outside a turn may
 * end the watch. */
typedef struct ol_watch {
    int socket;
    void (*ready)(struct ol_watch *watch);
} ol_watch;

/* The loop keeps up to `idle_connections` warm. */
objlane_status ol_loop_create(size_t idle_connections, ol_loop **loop);
void ol_loop_destroy(ol_loop *loop);

/* While no transfer is open. */
void ol_loop_close_connections(ol_loop *loop);

/* Ends the wait of the current or the next turn. */
void ol_loop_wake(ol_loop *loop);

/* Waits at most `patience` for something to happen and handles it. Returns whether a socket was
 * ready. The caller is inside the fork guard, which the wait leaves. */
bool ol_loop_turn(ol_loop *loop, uint64_t patience);

/* Sets or moves a timer whose link has been initialised. */
void ol_timer_set(ol_loop *loop, ol_timer *timer, uint64_t due);
void ol_timer_clear(ol_timer *timer);

/* Gives the transfer a fresh easy handle, to be configured, added, and in the end closed. */
objlane_status ol_transfer_open(ol_loop *loop, ol_transfer *transfer);
objlane_status ol_transfer_add(ol_loop *loop, ol_transfer *transfer);

/* Drops the connection of an unfinished transfer, without running `end`. */
void ol_transfer_close(ol_loop *loop, ol_transfer *transfer);

/* These three are for the transfer's callbacks. Whether the socket is its connection: */
bool ol_transfer_uses_socket(const ol_transfer *transfer, int socket);

/* Puts a copy of `replacement` in the place of one of its sockets. */
bool ol_transfer_replace_socket(ol_loop *loop, const ol_transfer *transfer, int socket,
                                int replacement);

/* Returns its connection, which is then the caller's, and leaves libcurl a socket on which nothing
 * arrives. Returns -1, changing nothing, if that is not possible. */
int ol_transfer_take_socket(ol_loop *loop, const ol_transfer *transfer, int socket);

bool ol_watch_begin(ol_loop *loop, ol_watch *watch);
void ol_watch_end(ol_loop *loop, ol_watch *watch);

/* Where taken sockets wait for their next request. */
ol_idle_sockets *ol_loop_idle_sockets(ol_loop *loop);

/* Room for bytes that are handled before the turn goes on. */
char *ol_loop_scratch(ol_loop *loop, size_t *size);

/* How many transfers are open. */
size_t ol_loop_load(const ol_loop *loop);

#endif
