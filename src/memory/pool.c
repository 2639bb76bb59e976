#include "memory/pool.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"

#define SMALLEST_BLOCK UINT64_C(256)
#define LARGEST_BLOCK (UINT64_C(1) << 56)

void ol_pool_init(ol_pool *pool, bool is_pinned, ol_streams *streams, ol_counters *counters)
{
    *pool = (ol_pool){.is_pinned = is_pinned, .streams = streams, .counters = counters};
    pthread_mutex_init(&pool->lock, NULL);
    ol_list_init(&pool->spare);
}

/* cuMemFree waits for every stream of the device; a free on an idle stream waits for none. */
static void free_device_memory(ol_pool *pool, CUdeviceptr address)
{
    CUstream stream = NULL;
    bool has_stream = ol_streams_take(pool->streams, &stream) == OBJLANE_OK;
    if (has_stream && ol_cuda.cuMemFreeAsync(address, stream) == CUDA_SUCCESS)
        (void)ol_cuda.cuStreamSynchronize(stream);
    else
        (void)ol_cuda.cuMemFree(address);
    if (has_stream)
        ol_streams_give(pool->streams, stream);
}

static void free_block(ol_pool *pool, ol_block *block)
{
    if (block->event)
        (void)ol_cuda.cuEventDestroy(block->event);
    if (pool->is_pinned)
        (void)ol_cuda.cuMemFreeHost(block->memory);
    else
        free_device_memory(pool, ol_cuda_address(block->memory));
    free(block);
}

static void free_blocks(ol_pool *pool, ol_link *blocks)
{
    for (ol_link *link; (link = ol_list_pop(blocks));)
        free_block(pool, OL_CONTAINER_OF(link, ol_block, link));
}

void ol_pool_destroy(ol_pool *pool)
{
    free_blocks(pool, &pool->spare);
    pthread_mutex_destroy(&pool->lock);
}

static bool is_idle(ol_block *block)
{
    if (block->stream && ol_cuda.cuEventQuery(block->event) == CUDA_SUCCESS)
        block->stream = NULL;
    return !block->stream;
}

/* Returns the oldest idle blocks to the driver, until the spare ones hold at most `limit` bytes. */
static void trim(ol_pool *pool, uint64_t limit)
{
    ol_link surplus;
    ol_list_init(&surplus);
    pthread_mutex_lock(&pool->lock);
    OL_LIST_EACH (link, &pool->spare) {
        ol_block *block = OL_CONTAINER_OF(link, ol_block, link);
        if (pool->spare_bytes > limit && is_idle(block)) {
            pool->spare_bytes -= block->size;
            ol_list_remove(link);
            ol_list_append(&surplus, link);
        }
    }
    pthread_mutex_unlock(&pool->lock);
    free_blocks(pool, &surplus);
}

static CUresult ask_driver(ol_pool *pool, ol_block *block)
{
    ol_count(&pool->counters->driver_allocations, 1);
    if (pool->is_pinned)
        return ol_cuda.cuMemHostAlloc(&block->memory, block->size,
                                      CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    CUdeviceptr address = 0;
    CUresult result = ol_cuda.cuMemAlloc(&address, block->size);
    block->memory = ol_cuda_pointer(address);
    return result;
}

objlane_status ol_pool_take_unshared(ol_pool *pool, uint64_t size, ol_block **block)
{
    ol_block *made = calloc(1, sizeof *made);
    if (!made)
        return ol_fail_no_memory();
    ol_list_init(&made->link);
    made->size = ol_max(size, 1);
    CUresult result = size > LARGEST_BLOCK ? CUDA_ERROR_OUT_OF_MEMORY : ask_driver(pool, made);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && size <= LARGEST_BLOCK) {
        trim(pool, 0);
        result = ask_driver(pool, made);
    }
    objlane_status status =
        ol_cuda_check(result, pool->is_pinned ? "pinned memory" : "device memory");
    if (status != OBJLANE_OK) {
        free(made);
        ol_error_prefix("cannot allocate %" PRIu64 " bytes", size);
        return status;
    }
    *block = made;
    return OBJLANE_OK;
}

/* Eight sizes to each doubling, so that like requests share blocks and little is wasted. */
static uint64_t size_class(uint64_t size)
{
    if (size > LARGEST_BLOCK)
        return size;
    uint64_t step = SMALLEST_BLOCK;
    while (step * 16 < size)
        step *= 2;
    return ol_round_up(ol_max(size, 1), step);
}

/* A block that is busy on another stream is passed over, or that stream would delay this one. */
static ol_block *find_spare(ol_pool *pool, uint64_t size, CUstream stream)
{
    for (ol_link *link = pool->spare.previous; link != &pool->spare; link = link->previous) {
        ol_block *block = OL_CONTAINER_OF(link, ol_block, link);
        if (block->size != size)
            continue;
        /* The wait is free on the same stream, and needed if the handle names another by now. */
        bool is_in_order = stream && block->stream == stream &&
                           ol_cuda.cuStreamWaitEvent(stream, block->event, 0) == CUDA_SUCCESS;
        if (is_in_order || is_idle(block)) {
            ol_list_remove(link);
            pool->spare_bytes -= size;
            return block;
        }
    }
    return NULL;
}

objlane_status ol_pool_take(ol_pool *pool, uint64_t size, CUstream stream, ol_block **block)
{
    size = size_class(size);
    pthread_mutex_lock(&pool->lock);
    *block = find_spare(pool, size, stream);
    uint64_t spare_limit = 2 * pool->peak_bytes;
    pthread_mutex_unlock(&pool->lock);
    if (!*block) {
        trim(pool, spare_limit);
        objlane_status status = ol_pool_take_unshared(pool, size, block);
        if (status != OBJLANE_OK)
            return status;
        (*block)->is_kept = true;
    }
    pthread_mutex_lock(&pool->lock);
    pool->used_bytes += size;
    pool->peak_bytes = ol_max(pool->peak_bytes, pool->used_bytes);
    pthread_mutex_unlock(&pool->lock);
    return OBJLANE_OK;
}

static void keep(ol_pool *pool, ol_block *block, CUstream stream)
{
    block->stream = stream;
    ol_list_remove(&block->link);
    pthread_mutex_lock(&pool->lock);
    ol_list_append(&pool->spare, &block->link);
    pool->used_bytes -= block->size;
    pool->spare_bytes += block->size;
    pthread_mutex_unlock(&pool->lock);
}

void ol_pool_give(ol_pool *pool, ol_block *block)
{
    if (block->is_kept)
        keep(pool, block, NULL);
    else
        free_block(pool, block);
}

objlane_status ol_pool_give_after(ol_pool *pool, ol_block *block, CUstream stream)
{
    objlane_status status = ol_event_record(&block->event, stream);
    if (status == OBJLANE_OK)
        keep(pool, block, stream);
    return status;
}
