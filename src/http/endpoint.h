/* What a client keeps for each server, so that a slow or odd one does not affect the others. */
#ifndef OL_HTTP_ENDPOINT_H
#define OL_HTTP_ENDPOINT_H

#include "base/list.h"
#include "http/addresses.h"
#include "http/ceiling.h"
#include "http/pace.h"
#include "objlane.h"

enum {
    OL_MOST_THREADS = 64
};

typedef struct ol_endpoint ol_endpoint;
typedef struct ol_endpoints ol_endpoints;

/* Work that shares one window. All but the first two fields are under the scheduler's lock. */
typedef struct ol_queue {
    ol_endpoint *endpoint; /* that it is part of; NULL for local work, which has no pace */
    ol_pace pace;
    ol_link operations;              /* that have work; started ones first */
    ol_link link;                    /* among the queues that have such operations */
    unsigned running;                /* tasks */
    unsigned loads[OL_MOST_THREADS]; /* those on each I/O thread */
    uint64_t moved_at;               /* a task last ended, or the queue left idleness */
} ol_queue;

struct ol_endpoint {
    const char *origin; /* "scheme://host:port"; in the same allocation */
    ol_queue queues[2]; /* by direction */
    ol_addresses addresses;
    ol_ceiling ceiling;            /* over both directions */
    atomic_bool has_confirmed_key; /* for a write with a customer key */
    atomic_bool inflates;          /* see store/transcoding.h */
    atomic_bool has_served;        /* these two are kept by store/redirects.c */
    atomic_bool has_redirected;

    ol_endpoints *table;      /* borrowed; its lock guards the rest */
    atomic_size_t references; /* but the lock is needed only to reach zero, or to leave it */
    ol_link idle_link;
};

/* The windows are sized for so many I/O threads, of which some take small transfers, and so many
 * connections in all. */
objlane_status ol_endpoints_create(unsigned threads, unsigned small_threads, unsigned connections,
                                   ol_endpoints **table);

/* Once every reference has been dropped. */
void ol_endpoints_destroy(ol_endpoints *table);

/* Gives a reference. An endpoint that has none is kept only while it is among the latest used. */
objlane_status ol_endpoint_hold(ol_endpoints *table, const char *origin, ol_endpoint **endpoint);

/* Gives one more reference to a caller that has one. */
ol_endpoint *ol_endpoint_retain(ol_endpoint *endpoint);

/* NULL is fine. */
void ol_endpoint_drop(ol_endpoint *endpoint);

#endif
