#include "http/endpoint.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/thread.h"

enum {
    MOST_IDLE = 64,
    LEAST_DOWNLOADS = 16,
    LEAST_UPLOADS = 8
};

struct ol_endpoints {
    unsigned threads;
    unsigned small_threads;
    unsigned connections;

    pthread_mutex_t lock; /* guards the rest; no other is taken under it */
    void *tree;           /* owned; of tsearch(), by origin */
    ol_link idle;         /* the oldest first */
    size_t idle_count;
};

objlane_status ol_endpoints_create(unsigned threads, unsigned small_threads, unsigned connections,
                                   ol_endpoints **table)
{
    ol_endpoints *made = *table = malloc(sizeof *made);
    if (!made)
        return ol_fail_no_memory();
    *made = (ol_endpoints){
        .threads = threads, .small_threads = small_threads, .connections = connections};
    ol_busy_mutex_init(&made->lock);
    ol_list_init(&made->idle);
    return OBJLANE_OK;
}

static void free_endpoint(void *thing)
{
    ol_endpoint *endpoint = thing;
    for (size_t i = 0; i < OL_COUNT_OF(endpoint->queues); i++)
        ol_pace_destroy(&endpoint->queues[i].pace);
    pthread_mutex_destroy(&endpoint->addresses.lock);
    pthread_mutex_destroy(&endpoint->ceiling.lock);
    free(endpoint);
}

void ol_endpoints_destroy(ol_endpoints *table)
{
    if (!table)
        return;
    tdestroy(table->tree, free_endpoint);
    pthread_mutex_destroy(&table->lock);
    free(table);
}

static int compare_origins(const void *first, const void *second)
{
    return strcmp(*(const char *const *)first, *(const char *const *)second);
}

/* An I/O thread that uploads is fastest with one buffer, which then stays in its cache. */
static unsigned least_window(objlane_direction direction, unsigned threads)
{
    return (unsigned)(direction == OBJLANE_DIRECTION_GET ? ol_max(threads * 4 / 3, LEAST_DOWNLOADS)
                                                         : ol_max(threads, LEAST_UPLOADS));
}

static void init_queue(ol_endpoint *endpoint, objlane_direction direction)
{
    const ol_endpoints *table = endpoint->table;
    ol_queue *queue = &endpoint->queues[direction];
    queue->endpoint = endpoint;
    ol_list_init(&queue->operations);
    ol_list_init(&queue->link);
    /* The connections left over are for operations that a stalled one would keep waiting. */
    ol_pace_init(&queue->pace, table->threads, least_window(direction, table->threads),
                 least_window(direction, table->small_threads),
                 (unsigned)ol_max(table->connections - ol_divide_up(table->connections, 8), 1));
}

static ol_endpoint *add_endpoint(ol_endpoints *table, const char *origin)
{
    ol_endpoint *made = calloc(1, sizeof *made + strlen(origin) + 1);
    if (!made)
        return NULL;
    made->origin = memcpy(made + 1, origin, strlen(origin) + 1);
    made->table = table;
    pthread_mutex_init(&made->addresses.lock, NULL);
    pthread_mutex_init(&made->ceiling.lock, NULL);
    ol_list_init(&made->idle_link);
    init_queue(made, OBJLANE_DIRECTION_GET);
    init_queue(made, OBJLANE_DIRECTION_PUT);
    if (tsearch(made, &table->tree, compare_origins))
        return made;
    free_endpoint(made);
    return NULL;
}

objlane_status ol_endpoint_hold(ol_endpoints *table, const char *origin, ol_endpoint **endpoint)
{
    pthread_mutex_lock(&table->lock);
    ol_endpoint **known = tfind(&origin, &table->tree, compare_origins);
    *endpoint = known ? *known : add_endpoint(table, origin);
    if (*endpoint && (*endpoint)->references++ == 0 && known) {
        ol_list_remove(&(*endpoint)->idle_link);
        table->idle_count--;
    }
    pthread_mutex_unlock(&table->lock);
    return *endpoint ? OBJLANE_OK : ol_fail_no_memory();
}

ol_endpoint *ol_endpoint_retain(ol_endpoint *endpoint)
{
    pthread_mutex_lock(&endpoint->table->lock);
    endpoint->references++;
    pthread_mutex_unlock(&endpoint->table->lock);
    return endpoint;
}

void ol_endpoint_drop(ol_endpoint *endpoint)
{
    if (!endpoint)
        return;
    for (size_t count = endpoint->references; count > 1;) {
        if (atomic_compare_exchange_weak(&endpoint->references, &count, count - 1))
            return;
    }
    ol_endpoints *table = endpoint->table;
    pthread_mutex_lock(&table->lock);
    if (--endpoint->references == 0) {
        ol_list_append(&table->idle, &endpoint->idle_link);
        table->idle_count++;
    }
    if (table->idle_count > MOST_IDLE) {
        ol_endpoint *oldest = OL_CONTAINER_OF(ol_list_pop(&table->idle), ol_endpoint, idle_link);
        table->idle_count--;
        tdelete(oldest, &table->tree, compare_origins);
        free_endpoint(oldest);
    }
    pthread_mutex_unlock(&table->lock);
}
