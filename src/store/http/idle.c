#include "store/http/idle.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/text.h"

/* A gateway may forget an older connection without telling either end. */
#define LONGEST_IDLE (60 * OL_SECOND)

typedef struct idle_socket {
    ol_link link;
    int socket;
    uint64_t since;
    char origin[OL_ORIGIN_MAX];
} idle_socket;

void ol_idle_sockets_init(ol_idle_sockets *idle, size_t limit)
{
    *idle = (ol_idle_sockets){.limit = limit};
    ol_list_init(&idle->sockets);
}

static int release(ol_idle_sockets *idle, idle_socket *entry)
{
    int socket = entry->socket;
    ol_list_remove(&entry->link);
    free(entry);
    idle->count--;
    return socket;
}

static void close_oldest(ol_idle_sockets *idle)
{
    close(release(idle, OL_CONTAINER_OF(ol_list_pop(&idle->sockets), idle_socket, link)));
}

void ol_idle_sockets_clear(ol_idle_sockets *idle)
{
    while (idle->count > 0)
        close_oldest(idle);
}

void ol_idle_sockets_add(ol_idle_sockets *idle, const char *origin, int socket)
{
    idle_socket *entry = malloc(sizeof *entry);
    if (!entry) {
        close(socket);
        return;
    }
    entry->socket = socket;
    entry->since = ol_now();
    ol_copy_string(entry->origin, sizeof entry->origin, origin);
    ol_list_append(&idle->sockets, &entry->link);
    if (++idle->count > idle->limit)
        close_oldest(idle);
}

/* Looks at `newest` and those older than it. */
static idle_socket *find(const ol_idle_sockets *idle, ol_link *newest, const char *origin)
{
    for (ol_link *link = newest; link != &idle->sockets; link = link->previous) {
        idle_socket *entry = OL_CONTAINER_OF(link, idle_socket, link);
        if (strcmp(entry->origin, origin) == 0)
            return entry;
    }
    return NULL;
}

bool ol_idle_sockets_has(const ol_idle_sockets *idle, const char *origin)
{
    return find(idle, idle->sockets.previous, origin) != NULL;
}

int ol_idle_sockets_take(ol_idle_sockets *idle, const char *origin)
{
    ol_link *newest = idle->sockets.previous;
    for (idle_socket *entry; (entry = find(idle, newest, origin));) {
        newest = entry->link.previous;
        bool is_fresh = ol_now() - entry->since < LONGEST_IDLE;
        int socket = release(idle, entry);
        char byte = 0;
        if (is_fresh && recv(socket, &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0 && errno == EAGAIN)
            return socket;
        close(socket);
    }
    return -1;
}
