#include "memory/stager.h"

#include <stdlib.h>

#include "memory/cuda.h"

/* Larger slots fall out of the cache, and smaller ones cost more driver calls. */
#define LARGEST_SLOT OL_MIB
#define SLOT_ALIGNMENT (4 * OL_KIB)

enum {
    INBOUND_SLOTS = 4,
    /* Each half the size of an inbound one. The last is a spare, shared by sources that have none.
     */
    OUTBOUND_SLOTS = 5,
    SLOTS = INBOUND_SLOTS + OUTBOUND_SLOTS,
    COPIES_PER_SLOT = 256
};

/* What the stager has on one GPU. */
typedef struct channel {
    CUstream stream;
    CUevent events[SLOTS];
} channel;

/* Bytes of a slot that are bound for one place. They follow those of the copy before. */
typedef struct copy {
    char *destination;
    size_t length;
    uintptr_t allocation;
    ol_error *failure; /* its owner's */
} copy;

typedef struct ol_slot {
    char *memory;
    int index;
    int device;
    bool is_busy;  /* copies are queued */
    bool is_owned; /* by a source */
} ol_slot;

typedef struct batch {
    copy copies[COPIES_PER_SLOT];
    size_t count;
    size_t bytes;
} batch;

struct ol_stager {
    ol_counters *counters;
    size_t slot_size;
    int pinning_device;
    channel *channels[OL_MAX_DEVICES]; /* owned */
    ol_slot slots[SLOTS]; /* the first of each direction owns that direction's memory */
    batch batches[INBOUND_SLOTS];
    /* Inbound slots are used in turn. These count the turns that were sent, and that are over. */
    uint64_t sent;
    uint64_t landed;
};

size_t ol_stager_slot_size(uint64_t budget, unsigned stagers)
{
    uint64_t size = 2 * budget / ((uint64_t)stagers * (2 * INBOUND_SLOTS + OUTBOUND_SLOTS));
    return ol_min(size < SLOT_ALIGNMENT ? size - size % 2 : size - size % SLOT_ALIGNMENT,
                  LARGEST_SLOT);
}

objlane_status ol_stager_create(size_t slot_size, ol_counters *counters, ol_stager **stager)
{
    ol_stager *made = calloc(1, sizeof *made);
    if (!made)
        return ol_fail_no_memory();
    made->counters = counters;
    made->slot_size = slot_size;
    for (int i = 0; i < SLOTS; i++)
        made->slots[i].index = i;
    *stager = made;
    return OBJLANE_OK;
}

/* In the device's context. */
static void close_channel(channel *own)
{
    for (int i = 0; i < SLOTS && own->events[i]; i++)
        (void)ol_cuda.cuEventDestroy(own->events[i]);
    if (own->stream)
        (void)ol_cuda.cuStreamDestroy(own->stream);
}

void ol_stager_destroy(ol_stager *stager)
{
    if (!stager)
        return;
    for (int device = 0; device < OL_MAX_DEVICES; device++) {
        if (stager->channels[device] && ol_device_enter(device) == OBJLANE_OK) {
            close_channel(stager->channels[device]);
            ol_device_leave();
        }
        free(stager->channels[device]);
    }
    for (int first = 0; first < SLOTS; first += first == 0 ? INBOUND_SLOTS : OUTBOUND_SLOTS) {
        if (stager->slots[first].memory && ol_device_enter(stager->pinning_device) == OBJLANE_OK) {
            (void)ol_cuda.cuMemFreeHost(stager->slots[first].memory);
            ol_device_leave();
        }
    }
    free(stager);
}

/* In the device's context. */
static objlane_status open_channel(ol_stager *stager, int device)
{
    /* By default, calls on this thread would spoil a graph capture on any other. */
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    (void)ol_cuda.cuThreadExchangeStreamCaptureMode(&mode);
    channel *made = calloc(1, sizeof *made);
    if (!made)
        return ol_fail_no_memory();
    CUresult result = ol_cuda.cuStreamCreate(&made->stream, CU_STREAM_NON_BLOCKING);
    for (int i = 0; i < SLOTS && result == CUDA_SUCCESS; i++)
        result = ol_cuda.cuEventCreate(&made->events[i], CU_EVENT_DISABLE_TIMING);
    if (result != CUDA_SUCCESS) {
        close_channel(made);
        free(made);
        return ol_cuda_check(result, "making a stream for staging");
    }
    stager->channels[device] = made;
    return OBJLANE_OK;
}

/* In a device's context. The memory serves all devices. */
static objlane_status pin_slots(ol_stager *stager, ol_slot *first, size_t count, size_t size)
{
    void *memory = NULL;
    objlane_status status =
        ol_cuda_check(ol_cuda.cuMemHostAlloc(&memory, count * size, CU_MEMHOSTALLOC_PORTABLE),
                      "pinning memory for staging");
    if (status != OBJLANE_OK)
        return status;
    for (size_t i = 0; i < count; i++)
        first[i].memory = (char *)memory + i * size;
    ol_count(&stager->counters->driver_allocations, 1);
    ol_count(&stager->counters->pinned_bytes, count * size);
    return OBJLANE_OK;
}

static objlane_status prepare(ol_stager *stager, int device, bool is_inbound)
{
    ol_slot *first = &stager->slots[is_inbound ? 0 : INBOUND_SLOTS];
    if (stager->channels[device] && first->memory)
        return OBJLANE_OK;
    objlane_status status = ol_device_enter(device);
    if (status != OBJLANE_OK)
        return status;
    if (!stager->channels[device])
        status = open_channel(stager, device);
    if (status == OBJLANE_OK && !first->memory) {
        stager->pinning_device = device;
        status = is_inbound ? pin_slots(stager, first, INBOUND_SLOTS, stager->slot_size)
                            : pin_slots(stager, first, OUTBOUND_SLOTS, stager->slot_size / 2);
    }
    ol_device_leave();
    return status;
}

/* In the slot's context, after its copies have been queued. */
static objlane_status mark_busy(const ol_stager *stager, ol_slot *slot)
{
    const channel *own = stager->channels[slot->device];
    CUresult result = ol_cuda.cuEventRecord(own->events[slot->index], own->stream);
    slot->is_busy = result == CUDA_SUCCESS;
    if (!slot->is_busy)
        (void)ol_cuda.cuStreamSynchronize(own->stream);
    return ol_cuda_check(result, "marking a staged copy");
}

static objlane_status await_slot(const ol_stager *stager, ol_slot *slot, bool waits)
{
    if (!slot->is_busy)
        return OBJLANE_OK;
    objlane_status status = ol_device_enter(slot->device);
    if (status == OBJLANE_OK) {
        const channel *own = stager->channels[slot->device];
        CUevent event = own->events[slot->index];
        status = ol_cuda_check_query(waits ? ol_cuda.cuEventSynchronize(event)
                                           : ol_cuda.cuEventQuery(event),
                                     "waiting for a staged copy");
        /* Whatever went wrong, no copy may be left to run later. */
        if (status != OBJLANE_OK && status != OBJLANE_PENDING)
            (void)ol_cuda.cuStreamSynchronize(own->stream);
        ol_device_leave();
    }
    slot->is_busy = status == OBJLANE_PENDING;
    return status;
}

/* ---- To the device ---- */

static void fail_batch(const batch *lost, objlane_status status)
{
    for (size_t i = 0; status != OBJLANE_OK && i < lost->count; i++)
        ol_error_keep(lost->copies[i].failure, status);
}

static bool land_oldest(ol_stager *stager, bool waits)
{
    size_t turn = stager->landed % INBOUND_SLOTS;
    objlane_status status = await_slot(stager, &stager->slots[turn], waits);
    if (status == OBJLANE_PENDING)
        return false;
    fail_batch(&stager->batches[turn], status);
    stager->batches[turn].count = stager->batches[turn].bytes = 0;
    stager->landed++;
    return true;
}

static objlane_status send_batch(const ol_stager *stager, ol_slot *slot, const batch *filled)
{
    objlane_status status = ol_device_enter(slot->device);
    if (status != OBJLANE_OK)
        return status;
    CUstream stream = stager->channels[slot->device]->stream;
    const char *from = slot->memory;
    for (const copy *each = filled->copies; each < filled->copies + filled->count; each++) {
        CUresult result = ol_cuda.cuMemcpyHtoDAsync(ol_cuda_address(each->destination), from,
                                                    each->length, stream);
        ol_error_keep(each->failure, ol_cuda_check(result, "copying to the GPU"));
        from += each->length;
    }
    status = mark_busy(stager, slot);
    ol_device_leave();
    return status;
}

static bool has_open_slot(const ol_stager *stager)
{
    return stager->sent - stager->landed < INBOUND_SLOTS;
}

uint64_t ol_stager_flush(ol_stager *stager)
{
    size_t turn = stager->sent % INBOUND_SLOTS;
    const batch *filled = &stager->batches[turn];
    if (has_open_slot(stager) && filled->count > 0) {
        fail_batch(filled, send_batch(stager, &stager->slots[turn], filled));
        stager->sent++;
    }
    return stager->sent;
}

bool ol_stager_has_landed(ol_stager *stager, uint64_t ticket, bool waits)
{
    while (stager->landed < ticket && land_oldest(stager, waits)) {
    }
    return stager->landed >= ticket;
}

objlane_status ol_stager_reserve(ol_stager *stager, int device, char **room, size_t *length)
{
    objlane_status status = prepare(stager, device, true);
    if (status != OBJLANE_OK)
        return status;
    if (stager->slots[stager->sent % INBOUND_SLOTS].device != device)
        ol_stager_flush(stager);
    if (!has_open_slot(stager))
        land_oldest(stager, true);
    size_t turn = stager->sent % INBOUND_SLOTS;
    stager->slots[turn].device = device;
    *room = stager->slots[turn].memory + stager->batches[turn].bytes;
    *length = ol_min(*length, stager->slot_size - stager->batches[turn].bytes);
    return OBJLANE_OK;
}

void ol_stager_commit(ol_stager *stager, const ol_cursor *place, size_t length, ol_error *failure)
{
    batch *open = &stager->batches[stager->sent % INBOUND_SLOTS];
    copy next = {.destination = ol_cursor_memory(place),
                 .length = length,
                 .allocation = place->piece->allocation,
                 .failure = failure};
    copy *last = open->count > 0 ? &open->copies[open->count - 1] : NULL;
    if (last && last->destination + last->length == next.destination &&
        last->allocation == next.allocation && last->failure == failure)
        last->length += length;
    else
        open->copies[open->count++] = next;
    open->bytes += length;
    if (open->bytes == stager->slot_size || open->count == COPIES_PER_SLOT)
        ol_stager_flush(stager);
}

/* ---- From the device or the host ---- */

void ol_source_open(ol_source *source, ol_stager *stager, const ol_cursor *range)
{
    *source = (ol_source){.stager = stager, .cursor = *range};
}

static void claim_slot(ol_source *source)
{
    for (int i = INBOUND_SLOTS; i < SLOTS - 1 && !source->slot; i++) {
        if (!source->stager->slots[i].is_owned) {
            source->slot = &source->stager->slots[i];
            source->slot->is_owned = true;
        }
    }
}

/* The longest stretch at the cursor that is one copy, which the cursor then passes. */
static size_t take_stretch(ol_cursor *cursor, size_t most)
{
    const char *start = ol_cursor_memory(cursor);
    const ol_piece *first = cursor->piece;
    size_t length = 0;
    while (length < most && cursor->position < cursor->end &&
           cursor->piece->device == first->device &&
           cursor->piece->allocation == first->allocation &&
           ol_cursor_memory(cursor) == start + length) {
        size_t step = ol_min(ol_cursor_run(cursor), most - length);
        ol_cursor_advance(cursor, step);
        length += step;
    }
    return length;
}

/* Gathers the next pieces of one device into the slot. */
static objlane_status fetch(ol_source *source, ol_slot *slot, size_t most)
{
    ol_cursor *cursor = &source->cursor;
    int device = cursor->piece->device;
    objlane_status status = prepare(source->stager, device, false);
    if (status == OBJLANE_OK)
        status = ol_device_enter(device);
    if (status != OBJLANE_OK)
        return status;
    CUstream stream = source->stager->channels[device]->stream;
    CUresult result = CUDA_SUCCESS;
    size_t filled = 0;
    while (result == CUDA_SUCCESS && filled < most && cursor->position < cursor->end &&
           cursor->piece->device == device) {
        CUdeviceptr from = ol_cuda_address(ol_cursor_memory(cursor));
        size_t length = take_stretch(cursor, most - filled);
        result = ol_cuda.cuMemcpyDtoHAsync(slot->memory + filled, from, length, stream);
        filled += length;
    }
    slot->device = device;
    status = mark_busy(source->stager, slot);
    if (result != CUDA_SUCCESS) {
        (void)await_slot(source->stager, slot, true);
        status = ol_cuda_check(result, "copying from the GPU");
    }
    ol_device_leave();
    source->staged = slot->memory;
    source->staged_length = filled;
    return status;
}

bool ol_source_is_drained(const ol_source *source)
{
    return source->staged_length == 0 && source->cursor.position < source->cursor.end &&
           source->cursor.piece->device != OL_HOST;
}

objlane_status ol_source_read_ahead(ol_source *source)
{
    if (!ol_source_is_drained(source))
        return OBJLANE_OK;
    claim_slot(source);
    return source->slot ? fetch(source, source->slot, source->stager->slot_size / 2) : OBJLANE_OK;
}

objlane_status ol_source_read(ol_source *source, const char **data, size_t *length)
{
    ol_stager *stager = source->stager;
    objlane_status status = ol_source_read_ahead(source);
    ol_slot *slot = source->slot ? source->slot : &stager->slots[SLOTS - 1];
    /* The spare keeps nothing between reads, so it gets only what is handed out now. */
    if (status == OBJLANE_OK && ol_source_is_drained(source))
        status = fetch(source, slot, ol_min(*length, stager->slot_size / 2));
    if (status == OBJLANE_OK)
        status = await_slot(stager, slot, true);
    if (status != OBJLANE_OK)
        return status;
    if (source->staged_length == 0) {
        *data = ol_cursor_memory(&source->cursor);
        *length = take_stretch(&source->cursor, *length);
        return OBJLANE_OK;
    }
    *data = source->staged;
    *length = ol_min(*length, source->staged_length);
    source->staged += *length;
    source->staged_length -= *length;
    return OBJLANE_OK;
}

void ol_source_close(ol_source *source)
{
    if (source->slot) {
        (void)await_slot(source->stager, source->slot, true);
        source->slot->is_owned = false;
    }
    *source = (ol_source){0};
}
