#include "peers/pinned_pool.h"

#include "common/common.h"
#include "common/memory.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    SLAB_BYTES = 256 * MIB,
    MAX_SLABS = 256,
    LEAST_ORDER = 12,
    ORDERS = 29
};

typedef struct {
    struct aws_s3_buffer_ticket base;
    size_t size;
    unsigned order; /* the buffer has 2^order bytes */
    void *buffer;   /* NULL until it is claimed */
} ticket;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Under the lock. A free buffer starts with a pointer to the next of its order. */
static char *slabs[MAX_SLABS];
static uint64_t carved_bytes;
static void *free_buffers[ORDERS];

static char *slab(uint64_t index)
{
    if (index >= MAX_SLABS)
        fail("the pinned pool is full");
    if (!slabs[index])
        slabs[index] = device_allocate_pinned(SLAB_BYTES);
    return slabs[index];
}

void pinned_pool_reset(uint64_t bytes)
{
    carved_bytes = 0;
    memset(free_buffers, 0, sizeof free_buffers);
    for (uint64_t i = 0; i * SLAB_BYTES < bytes; i++)
        slab(i);
}

static void *take_buffer(unsigned order)
{
    uint64_t size = UINT64_C(1) << order;
    pthread_mutex_lock(&lock);
    void *buffer = free_buffers[order];
    if (buffer) {
        free_buffers[order] = *(void **)buffer;
    } else {
        uint64_t start = (carved_bytes + size - 1) / size * size;
        buffer = slab(start / SLAB_BYTES) + start % SLAB_BYTES;
        carved_bytes = start + size;
    }
    pthread_mutex_unlock(&lock);
    return buffer;
}

static struct aws_byte_buf claim(struct aws_s3_buffer_ticket *base)
{
    ticket *held = base->impl;
    if (!held->buffer)
        held->buffer = take_buffer(held->order);
    return aws_byte_buf_from_empty_array(held->buffer, held->size);
}

static void free_ticket(void *argument)
{
    ticket *held = argument;
    if (held->buffer) {
        pthread_mutex_lock(&lock);
        *(void **)held->buffer = free_buffers[held->order];
        free_buffers[held->order] = held->buffer;
        pthread_mutex_unlock(&lock);
    }
    free(held);
}

static struct aws_future_s3_buffer_ticket *reserve(struct aws_s3_buffer_pool *pool,
                                                   struct aws_s3_buffer_pool_reserve_meta wanted)
{
    static struct aws_s3_buffer_ticket_vtable methods = {.claim = claim};
    if (wanted.size > SLAB_BYTES)
        fail("a part of %zu bytes is too large for the pinned pool", wanted.size);
    ticket *held = allocate(1, sizeof *held);
    *held = (ticket){{.vtable = &methods, .impl = held}, wanted.size, LEAST_ORDER, NULL};
    while (UINT64_C(1) << held->order < wanted.size)
        held->order++;
    aws_ref_count_init(&held->base.ref_count, held, free_ticket);

    struct aws_future_s3_buffer_ticket *future = aws_future_s3_buffer_ticket_new(pool->impl);
    struct aws_s3_buffer_ticket *granted = &held->base;
    aws_future_s3_buffer_ticket_set_result_by_move(future, &granted);
    return future;
}

static void trim(struct aws_s3_buffer_pool *pool)
{
    (void)pool;
}

struct aws_s3_buffer_pool *pinned_pool_new(struct aws_allocator *allocator,
                                           struct aws_s3_buffer_pool_config config, void *user_data)
{
    static struct aws_s3_buffer_pool_vtable methods = {.reserve = reserve, .trim = trim};
    (void)config;
    (void)user_data;
    struct aws_s3_buffer_pool *pool = allocate(1, sizeof *pool);
    *pool = (struct aws_s3_buffer_pool){.vtable = &methods, .impl = allocator};
    aws_ref_count_init(&pool->ref_count, pool, free);
    return pool;
}
