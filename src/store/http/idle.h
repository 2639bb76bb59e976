/* One thread's idle connections that libcurl does not know of. */
#ifndef OL_STORE_HTTP_IDLE_H
#define OL_STORE_HTTP_IDLE_H

#include "base/list.h"

/* Room for "http://host:port". */
enum {
    OL_ORIGIN_MAX = 280
};

typedef struct ol_idle_sockets {
    ol_link sockets; /* owned; the oldest first */
    size_t count;
    size_t limit;
} ol_idle_sockets;

void ol_idle_sockets_init(ol_idle_sockets *idle, size_t limit);
void ol_idle_sockets_clear(ol_idle_sockets *idle);

/* Takes over the socket. */
void ol_idle_sockets_add(ol_idle_sockets *idle, const char *origin, int socket);

bool ol_idle_sockets_has(const ol_idle_sockets *idle, const char *origin);

/* A socket that is still open and has nothing to read, which is then the caller's, or -1. */
int ol_idle_sockets_take(ol_idle_sockets *idle, const char *origin);

#endif
