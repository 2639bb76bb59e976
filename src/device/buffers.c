#include "device/buffer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/client.h"
#include "base/sized.h"
#include "base/text.h"

#define ALIGNMENT UINT64_C(256)
/* Freeing pinned memory waits for the device, so buffers up to this size are kept for reuse. */
#define LARGEST_POOLED_PINNED (64 * OL_MIB)
/* A mapping takes room in the GPU's PCI window, which RDMA needs too. */
#define LARGEST_GDR_BUFFER (256 * OL_MIB)

struct ol_buffers {
    objlane_client *client;
    ol_cleanup_thread cleanups;
    _Atomic(ol_workspace *) workspaces[OL_MAX_DEVICES]; /* owned; each is set once */

    pthread_mutex_t index_lock; /* guards the next three; `count` may be peeked at without it */
    objlane_buffer **index;     /* those not yet released, by address */
    atomic_size_t count;
    size_t capacity;

    pthread_mutex_t gdr_lock; /* guards the rest */
    bool gdr_was_tried;
    objlane_status gdr_status;
    char gdr_detail[512];
};

objlane_status ol_buffers_create(objlane_client *client, ol_buffers **buffers)
{
    ol_buffers *made = calloc(1, sizeof *made);
    if (!made)
        return ol_fail_no_memory();
    made->client = client;
    ol_cleanup_thread_init(&made->cleanups);
    pthread_mutex_init(&made->index_lock, NULL);
    pthread_mutex_init(&made->gdr_lock, NULL);
    *buffers = made;
    return OBJLANE_OK;
}

static void warn_if_failed(const objlane_client *client, objlane_status status)
{
    if (status != OBJLANE_OK)
        ol_log(&client->logger, OBJLANE_LOG_WARNING, "%s", objlane_last_error());
}

void ol_buffers_destroy(ol_buffers *buffers)
{
    if (!buffers)
        return;
    ol_cleanup_thread_destroy(&buffers->cleanups);
    for (size_t i = 0; i < buffers->count; i++)
        ol_buffer_drop_here(buffers->index[i]);
    if (buffers->gdr_was_tried && buffers->gdr_status == OBJLANE_OK)
        warn_if_failed(buffers->client, ol_gdr_close());
    for (int device = 0; device < OL_MAX_DEVICES; device++)
        ol_workspace_destroy(buffers->workspaces[device]);
    pthread_mutex_destroy(&buffers->index_lock);
    pthread_mutex_destroy(&buffers->gdr_lock);
    free((void *)buffers->index);
    free(buffers);
}

ol_cleanup_thread *ol_buffers_cleanups(ol_buffers *buffers)
{
    return &buffers->cleanups;
}

objlane_status ol_buffers_workspace(ol_buffers *buffers, int device, ol_workspace **workspace)
{
    *workspace = atomic_load(&buffers->workspaces[device]);
    if (*workspace)
        return OBJLANE_OK;
    ol_workspace *made = NULL;
    objlane_status status = ol_workspace_create(device, &buffers->client->counters, &made);
    if (status != OBJLANE_OK)
        return status;
    if (atomic_compare_exchange_strong(&buffers->workspaces[device], workspace, made))
        *workspace = made;
    else
        ol_workspace_destroy(made);
    return OBJLANE_OK;
}

objlane_status ol_buffers_describe_gdrcopy(ol_buffers *buffers, char *description, size_t capacity)
{
    pthread_mutex_lock(&buffers->gdr_lock);
    if (!buffers->gdr_was_tried) {
        buffers->gdr_was_tried = true;
        buffers->gdr_status = ol_gdr_open(buffers->gdr_detail, sizeof buffers->gdr_detail);
        if (buffers->gdr_status != OBJLANE_OK)
            ol_copy_string(buffers->gdr_detail, sizeof buffers->gdr_detail, objlane_last_error());
    }
    pthread_mutex_unlock(&buffers->gdr_lock);
    if (buffers->gdr_status != OBJLANE_OK)
        return ol_fail(buffers->gdr_status, "%s", buffers->gdr_detail);
    ol_copy_string(description, capacity, buffers->gdr_detail);
    return OBJLANE_OK;
}

/* ---- The index ---- */

static uintptr_t start_of(const objlane_buffer *buffer)
{
    return (uintptr_t)buffer->place.memory;
}

/* The position of the first buffer that ends after `address`. */
static size_t search(const ol_buffers *buffers, uintptr_t address)
{
    size_t low = 0;
    size_t high = buffers->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const objlane_buffer *buffer = buffers->index[middle];
        if (start_of(buffer) + ol_max(buffer->size, 1) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static objlane_status insert(ol_buffers *buffers, objlane_buffer *buffer)
{
    size_t at = search(buffers, start_of(buffer));
    if (at < buffers->count &&
        start_of(buffers->index[at]) < start_of(buffer) + ol_max(buffer->size, 1))
        return ol_fail(OBJLANE_ERR_INVALID,
                       "%" PRIu64 " bytes at %p overlap a buffer that has not been released",
                       buffer->size, (void *)buffer->place.memory);
    if (buffers->count == buffers->capacity) {
        size_t capacity = ol_max(16, 2 * buffers->capacity);
        objlane_buffer **index = reallocarray((void *)buffers->index, capacity, sizeof(void *));
        if (!index)
            return ol_fail_no_memory();
        buffers->index = index;
        buffers->capacity = capacity;
    }
    memmove((void *)&buffers->index[at + 1], (void *)&buffers->index[at],
            (buffers->count - at) * sizeof(void *));
    buffers->index[at] = buffer;
    buffers->count++;
    return OBJLANE_OK;
}

static objlane_status remember(objlane_buffer *buffer)
{
    ol_buffers *buffers = buffer->client->buffers;
    objlane_status status = ol_cleanup_thread_start(&buffers->cleanups);
    pthread_mutex_lock(&buffers->index_lock);
    if (status == OBJLANE_OK)
        status = insert(buffers, buffer);
    pthread_mutex_unlock(&buffers->index_lock);
    return status;
}

static void forget(objlane_buffer *buffer)
{
    ol_buffers *buffers = buffer->client->buffers;
    pthread_mutex_lock(&buffers->index_lock);
    size_t at = search(buffers, start_of(buffer));
    buffers->count--;
    memmove((void *)&buffers->index[at], (void *)&buffers->index[at + 1],
            (buffers->count - at) * sizeof(void *));
    pthread_mutex_unlock(&buffers->index_lock);
}

static objlane_status find(const ol_buffers *buffers, const void *memory, uint64_t length,
                           bool writing, objlane_buffer **found)
{
    uintptr_t start = (uintptr_t)memory;
    for (size_t at = search(buffers, start); at < buffers->count; at++) {
        objlane_buffer *buffer = buffers->index[at];
        bool starts_inside = start_of(buffer) <= start;
        if (!starts_inside && start_of(buffer) - start >= length)
            break;
        if (writing && length > 0 && (buffer->flags & OBJLANE_BUFFER_READ_ONLY))
            return ol_fail(OBJLANE_ERR_INVALID, "the buffer at %p is read-only",
                           (void *)buffer->place.memory);
        if (!starts_inside)
            continue;
        if (length > buffer->size - (start - start_of(buffer)))
            return ol_fail(OBJLANE_ERR_RANGE,
                           "%" PRIu64 " bytes at offset %" PRIuPTR
                           " run past the end of a buffer of %" PRIu64 " bytes",
                           length, start - start_of(buffer), buffer->size);
        *found = buffer;
        break;
    }
    return OBJLANE_OK;
}

objlane_status ol_buffers_hold(ol_buffers *buffers, const void *memory, uint64_t length,
                               bool writing, objlane_buffer **buffer)
{
    *buffer = NULL;
    if (buffers->count == 0)
        return OBJLANE_OK;
    pthread_mutex_lock(&buffers->index_lock);
    objlane_status status = find(buffers, memory, length, writing, buffer);
    if (*buffer)
        ol_buffer_keep(*buffer);
    pthread_mutex_unlock(&buffers->index_lock);
    return status;
}

/* ---- Lifetime ---- */

static void dispose(ol_cleanup *disposal)
{
    objlane_buffer *buffer = OL_CONTAINER_OF(disposal, objlane_buffer, disposal);
    buffer->client->forget_buffer(buffer->client, buffer);
    warn_if_failed(buffer->client, ol_gdr_unmap(buffer->window));
    if (buffer->block) {
        ol_workspace *workspace = buffer->workspace;
        bool entered = ol_device_enter(workspace->device) == OBJLANE_OK;
        ol_pool_give(buffer->place.device == OL_HOST ? &workspace->pinned_pool
                                                     : &workspace->device_pool,
                     buffer->block);
        if (entered)
            ol_device_leave();
    } else if (buffer->is_allocated) {
        free(buffer->place.memory);
    }
    free(buffer);
}

void ol_buffer_keep(objlane_buffer *buffer)
{
    atomic_fetch_add(&buffer->references, 1);
}

void ol_buffer_drop(objlane_buffer *buffer)
{
    if (buffer && atomic_fetch_sub(&buffer->references, 1) == 1)
        ol_cleanup_post(&buffer->client->buffers->cleanups, &buffer->disposal);
}

void ol_buffer_drop_here(objlane_buffer *buffer)
{
    if (buffer && atomic_fetch_sub(&buffer->references, 1) == 1)
        dispose(&buffer->disposal);
}

typedef struct kept_buffers {
    ol_cleanup cleanup;
    size_t count;
    objlane_buffer *buffers[];
} kept_buffers;

static void drop_kept(ol_cleanup *cleanup)
{
    kept_buffers *kept = OL_CONTAINER_OF(cleanup, kept_buffers, cleanup);
    for (size_t i = 0; i < kept->count; i++)
        ol_buffer_drop_here(kept->buffers[i]);
    free(kept);
}

objlane_status ol_buffers_keep_until(objlane_buffer *const *buffers, size_t count, CUstream stream,
                                     int device)
{
    ol_fence *fence = NULL;
    objlane_status status = count > 0 ? ol_fence_record(stream, device, &fence) : OBJLANE_OK;
    if (!fence)
        return status;
    kept_buffers *kept = malloc(sizeof *kept + count * sizeof(void *));
    if (!kept) {
        ol_fence_free(fence);
        return ol_fail_no_memory();
    }
    kept->cleanup = (ol_cleanup){.run = drop_kept, .fence = fence, .stream = stream};
    kept->count = count;
    for (size_t i = 0; i < count; i++) {
        kept->buffers[i] = buffers[i];
        ol_buffer_keep(buffers[i]);
    }
    ol_cleanup_post(&buffers[0]->client->buffers->cleanups, &kept->cleanup);
    return OBJLANE_OK;
}

void objlane_buffer_release(objlane_buffer *buffer)
{
    if (!buffer || ol_client_check(buffer->client) != OBJLANE_OK)
        return;
    forget(buffer);
    /* Now, since other references may outlast the caller's use of the memory. */
    atomic_store(&buffer->is_released, true);
    buffer->client->forget_buffer(buffer->client, buffer);
    if (buffer->block)
        ol_scopes_outlive(buffer);
    ol_buffer_drop_here(buffer);
}

/* ---- Making buffers ---- */

static objlane_status create(objlane_client *client, uint64_t size, uint32_t flags,
                             objlane_buffer **buffer)
{
    *buffer = malloc(sizeof **buffer);
    if (!*buffer)
        return ol_fail_no_memory();
    **buffer = (objlane_buffer){.client = client,
                                .references = 1,
                                .place.device = OL_HOST,
                                .size = size,
                                .flags = flags,
                                .disposal.run = dispose};
    return OBJLANE_OK;
}

static objlane_status begin(objlane_client *client, uint64_t size,
                            const objlane_buffer_options *theirs, objlane_buffer_options *options,
                            objlane_buffer **buffer)
{
    if (!buffer)
        return ol_fail(OBJLANE_ERR_INVALID, "the place for the buffer is NULL");
    *buffer = NULL;
    objlane_status status = ol_client_check(client);
    if (status == OBJLANE_OK)
        status = ol_sized_read(options, sizeof *options, theirs, "objlane_buffer_options");
    if (status != OBJLANE_OK)
        return status;
    if (options->flags & ~(uint32_t)(OBJLANE_BUFFER_ZEROED | OBJLANE_BUFFER_READ_ONLY))
        return ol_fail(OBJLANE_ERR_INVALID, "%#x holds unknown flags of a buffer", options->flags);
    return create(client, size, options->flags, buffer);
}

/* A buffer that cannot be mapped still works, through CUDA. */
static void try_gdrcopy(objlane_buffer *buffer)
{
    char detail[1];
    if (buffer->place.kind != OL_DEVICE || buffer->size == 0 || buffer->size > LARGEST_GDR_BUFFER ||
        ol_buffers_describe_gdrcopy(buffer->client->buffers, detail, sizeof detail) != OBJLANE_OK)
        return;
    objlane_status status = ol_device_enter(buffer->place.device);
    if (status == OBJLANE_OK) {
        status = ol_gdr_map(buffer->place.memory, buffer->size, &buffer->window);
        ol_device_leave();
    }
    if (status != OBJLANE_OK)
        ol_log(&buffer->client->logger, OBJLANE_LOG_WARNING,
               "small copies on the buffer at %p use CUDA: %s", (void *)buffer->place.memory,
               objlane_last_error());
}

static objlane_status finish(objlane_buffer **buffer, objlane_status status)
{
    if (status == OBJLANE_OK) {
        try_gdrcopy(*buffer);
        status = remember(*buffer);
    }
    if (status != OBJLANE_OK) {
        ol_buffer_drop_here(*buffer);
        *buffer = NULL;
    }
    return status;
}

static objlane_status take_block(objlane_buffer *buffer, bool is_pinned)
{
    ol_workspace *workspace = buffer->workspace;
    ol_pool *pool = is_pinned ? &workspace->pinned_pool : &workspace->device_pool;
    objlane_status status = is_pinned && buffer->size <= LARGEST_POOLED_PINNED
                                ? ol_pool_take(pool, buffer->size, NULL, &buffer->block)
                                : ol_pool_take_unshared(pool, buffer->size, &buffer->block);
    if (status != OBJLANE_OK)
        return status;
    buffer->place = (ol_place){buffer->block->memory, is_pinned ? OL_HOST : workspace->device,
                               is_pinned ? OL_PINNED : OL_DEVICE};
    if (is_pinned || !(buffer->flags & OBJLANE_BUFFER_ZEROED) || buffer->size == 0)
        return OBJLANE_OK;
    ol_segment all = {buffer->place, {.device = OL_HOST}, buffer->size, workspace->device};
    return ol_move(workspace, NULL, &all, 1, 0);
}

static objlane_status allocate(objlane_buffer *buffer, const objlane_buffer_options *options)
{
    buffer->is_allocated = true;
    if (options->memory_kind == OBJLANE_MEMORY_HOST) {
        void *memory = NULL;
        if (buffer->size > PTRDIFF_MAX ||
            posix_memalign(&memory, ALIGNMENT, ol_max(buffer->size, 1)) != 0)
            return ol_fail(OBJLANE_ERR_NO_MEMORY,
                           "cannot allocate %" PRIu64 " bytes of host memory", buffer->size);
        buffer->place.memory = memory;
        return OBJLANE_OK;
    }
    if (options->memory_kind != OBJLANE_MEMORY_PINNED &&
        options->memory_kind != OBJLANE_MEMORY_DEVICE)
        return ol_fail(OBJLANE_ERR_INVALID, "%d is not a kind of memory",
                       (int)options->memory_kind);
    objlane_status status = ol_device_enter(options->device);
    if (status != OBJLANE_OK)
        return status;
    status = ol_buffers_workspace(buffer->client->buffers, options->device, &buffer->workspace);
    if (status == OBJLANE_OK)
        status = take_block(buffer, options->memory_kind == OBJLANE_MEMORY_PINNED);
    ol_device_leave();
    return status;
}

objlane_status objlane_buffer_allocate(objlane_client *client, uint64_t size,
                                       const objlane_buffer_options *options,
                                       objlane_buffer **buffer)
{
    objlane_buffer_options ours;
    objlane_status status = begin(client, size, options, &ours, buffer);
    if (status != OBJLANE_OK)
        return status;
    status = allocate(*buffer, &ours);
    if (status == OBJLANE_OK && (ours.flags & OBJLANE_BUFFER_ZEROED) &&
        (*buffer)->place.device == OL_HOST)
        memset((*buffer)->place.memory, 0, size);
    return finish(buffer, status);
}

objlane_status objlane_buffer_register(objlane_client *client, void *data, uint64_t size,
                                       const objlane_buffer_options *options,
                                       objlane_buffer **buffer)
{
    objlane_buffer_options ours;
    objlane_status status = begin(client, size, options, &ours, buffer);
    if (status != OBJLANE_OK)
        return status;
    ol_locator locator = {0};
    int device = OL_HOST;
    if (ours.flags & OBJLANE_BUFFER_ZEROED)
        status = ol_fail(OBJLANE_ERR_INVALID, "registering does not zero memory; use objlane_fill");
    else
        status = ol_memory_locate(&locator, data, size, &device);
    (*buffer)->place = (ol_place){data, device, locator.kind};
    return finish(buffer, status);
}

objlane_status ol_buffer_adopt(objlane_client *client, ol_workspace *workspace, ol_block *block,
                               uint64_t size, objlane_buffer **buffer)
{
    objlane_buffer *made = NULL;
    objlane_status status = create(client, size, OBJLANE_BUFFER_ZEROED, &made);
    if (status != OBJLANE_OK)
        return status;
    made->place = (ol_place){block->memory, workspace->device, OL_DEVICE};
    made->is_allocated = true;
    made->workspace = workspace;
    made->block = block;
    status = remember(made);
    if (status == OBJLANE_OK)
        *buffer = made;
    else
        free(made);
    return status;
}

objlane_status objlane_buffer_describe(const objlane_buffer *buffer, objlane_buffer_info *info)
{
    static const objlane_memory_kind kinds[] = {
        [OL_PAGEABLE] = OBJLANE_MEMORY_HOST,     [OL_PINNED] = OBJLANE_MEMORY_PINNED,
        [OL_REGISTERED] = OBJLANE_MEMORY_PINNED, [OL_DEVICE] = OBJLANE_MEMORY_DEVICE,
        [OL_MANAGED] = OBJLANE_MEMORY_DEVICE,
    };
    if (!buffer || !info)
        return ol_fail(OBJLANE_ERR_INVALID, "the buffer or the place for its description is NULL");
    objlane_status status = ol_sized_check(info, "objlane_buffer_info");
    if (status != OBJLANE_OK)
        return status;
    objlane_buffer_info ours = {.data = buffer->place.memory,
                                .size = buffer->size,
                                .memory_kind = kinds[buffer->place.kind],
                                .device = buffer->place.device,
                                .flags = buffer->flags,
                                .gdrcopy = buffer->window != NULL};
    ol_sized_write(info, &ours, sizeof ours);
    return OBJLANE_OK;
}
