#include "memory/bounce.h"

#include <stdlib.h>

#include "base/error.h"

/* One allocation, cut into trays. */
typedef struct slab {
    ol_link link;
    ol_block *block;
    size_t count;
    ol_tray trays[];
} slab;

void ol_rack_init(ol_rack *rack, ol_pool *pinned, uint64_t tray_size, uint64_t budget)
{
    *rack = (ol_rack){.pinned = pinned, .tray_size = tray_size, .tray_limit = budget / tray_size};
    pthread_mutex_init(&rack->lock, NULL);
    ol_list_init(&rack->slabs);
    ol_list_init(&rack->idle);
    ol_list_init(&rack->busy);
}

void ol_rack_destroy(ol_rack *rack)
{
    OL_LIST_EACH (link, &rack->busy)
        (void)ol_cuda.cuEventSynchronize(OL_CONTAINER_OF(link, ol_tray, link)->event);
    for (ol_link *link; (link = ol_list_pop(&rack->slabs));) {
        slab *old = OL_CONTAINER_OF(link, slab, link);
        for (size_t i = 0; i < old->count; i++) {
            if (old->trays[i].event)
                (void)ol_cuda.cuEventDestroy(old->trays[i].event);
        }
        ol_pool_give(rack->pinned, old->block);
        free(old);
    }
    pthread_mutex_destroy(&rack->lock);
}

static objlane_status grow(ol_rack *rack, size_t count)
{
    count = ol_max(count, OL_LARGE_TRAY / rack->tray_size);
    slab *made = calloc(1, sizeof *made + count * sizeof *made->trays);
    if (!made)
        return ol_fail_no_memory();
    objlane_status status =
        ol_pool_take_unshared(rack->pinned, count * rack->tray_size, &made->block);
    if (status != OBJLANE_OK) {
        free(made);
        return status;
    }
    made->count = count;
    pthread_mutex_lock(&rack->lock);
    ol_list_append(&rack->slabs, &made->link);
    for (size_t i = 0; i < count; i++) {
        made->trays[i].memory = (char *)made->block->memory + i * rack->tray_size;
        made->trays[i].size = rack->tray_size;
        ol_list_append(&rack->idle, &made->trays[i].link);
    }
    rack->tray_count += count;
    pthread_mutex_unlock(&rack->lock);
    return OBJLANE_OK;
}

objlane_status ol_rack_reserve(ol_rack *rack, uint64_t count)
{
    count = ol_min(count, rack->tray_limit);
    pthread_mutex_lock(&rack->lock);
    size_t lacking = count - ol_min(count, rack->tray_count);
    pthread_mutex_unlock(&rack->lock);
    return lacking > 0 ? grow(rack, lacking) : OBJLANE_OK;
}

/* Makes finished trays idle, and returns the oldest that is still busy on `stream`. */
static ol_tray *collect(ol_rack *rack, CUstream stream)
{
    ol_tray *own = NULL;
    CUstream behind = NULL; /* a stream's later trays cannot have finished before this one */
    OL_LIST_EACH (link, &rack->busy) {
        ol_tray *tray = OL_CONTAINER_OF(link, ol_tray, link);
        if (tray->stream != behind && ol_cuda.cuEventQuery(tray->event) == CUDA_SUCCESS) {
            ol_list_remove(link);
            ol_list_append(&rack->idle, link);
            continue;
        }
        behind = tray->stream;
        if (!own && tray->stream == stream)
            own = tray;
    }
    return own;
}

static objlane_status wait_for(ol_rack *rack, ol_tray *tray)
{
    objlane_status status =
        ol_cuda_check(ol_cuda.cuEventSynchronize(tray->event), "earlier work on the stream failed");
    if (status != OBJLANE_OK)
        ol_rack_give(rack, tray, tray->stream);
    return status;
}

objlane_status ol_rack_take(ol_rack *rack, CUstream stream, ol_tray **tray)
{
    objlane_status status = OBJLANE_OK;
    while (status == OBJLANE_OK) {
        pthread_mutex_lock(&rack->lock);
        ol_tray *own = collect(rack, stream);
        bool has_idle = !ol_list_is_empty(&rack->idle);
        if (has_idle)
            *tray = OL_CONTAINER_OF(rack->idle.previous, ol_tray, link);
        else
            *tray = rack->tray_count >= rack->tray_limit ? own : NULL;
        if (*tray)
            ol_list_remove(&(*tray)->link);
        pthread_mutex_unlock(&rack->lock);
        if (*tray)
            return has_idle ? OBJLANE_OK : wait_for(rack, *tray);
        status = grow(rack, 1);
    }
    return status;
}

void ol_rack_give(ol_rack *rack, ol_tray *tray, CUstream stream)
{
    tray->stream = stream;
    pthread_mutex_lock(&rack->lock);
    ol_list_append(stream ? &rack->busy : &rack->idle, &tray->link);
    pthread_mutex_unlock(&rack->lock);
}
