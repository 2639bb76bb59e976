#include "memory/slots.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/error.h"
#include "base/util.h"

#define HUGE_PAGE (2 * OL_MIB)

typedef struct ol_channel {
    CUstream stream;
    CUevent events[OL_MOST_SLOTS];
} ol_channel;

void ol_slots_init(ol_slots *slots, size_t count, size_t size, ol_counters *counters)
{
    *slots = (ol_slots){.counters = counters, .count = count, .size = size};
}

/* In the device's context. */
static void close_channel(const ol_channel *channel)
{
    for (int i = 0; i < OL_MOST_SLOTS && channel->events[i]; i++)
        (void)ol_cuda.cuEventDestroy(channel->events[i]);
    if (channel->stream)
        (void)ol_cuda.cuStreamDestroy(channel->stream);
}

static size_t mapping_size(const ol_slots *slots)
{
    return slots->count * slots->size + HUGE_PAGE;
}

static void unmap(ol_slots *slots)
{
    if (slots->mapping)
        (void)munmap(slots->mapping, mapping_size(slots));
    slots->mapping = NULL;
}

void ol_slots_free(ol_slots *slots)
{
    for (int device = 0; device < OL_MAX_DEVICES; device++) {
        if (slots->channels[device] && ol_device_enter(device) == OBJLANE_OK) {
            close_channel(slots->channels[device]);
            ol_device_leave();
        }
        free(slots->channels[device]);
    }
    if (slots->each[0].memory && ol_device_enter(slots->pinning_device) == OBJLANE_OK) {
        (void)(slots->mapping ? ol_cuda.cuMemHostUnregister
                              : ol_cuda.cuMemFreeHost)(slots->each[0].memory);
        ol_device_leave();
    }
    unmap(slots);
}

/* In the device's context, like the next. */
static objlane_status open_channel(ol_slots *slots, int device)
{
    ol_channel *made = calloc(1, sizeof *made);
    if (!made)
        return ol_fail_no_memory();
    CUresult result = ol_cuda.cuStreamCreate(&made->stream, CU_STREAM_NON_BLOCKING);
    for (size_t i = 0; i < slots->count && result == CUDA_SUCCESS; i++)
        result = ol_cuda.cuEventCreate(&made->events[i], CU_EVENT_DISABLE_TIMING);
    if (result != CUDA_SUCCESS) {
        close_channel(made);
        free(made);
        return ol_cuda_check(result, "cannot make a stream for staging");
    }
    slots->channels[device] = made;
    return OBJLANE_OK;
}

/* The driver allocates for one thread at a time. Threads that bring their own pages, huge ones if
 * they can, are all ready in a third of that time. NULL where the system does not allow it. */
static void *pin_own_pages(ol_slots *slots, size_t bytes)
{
    char *mapping =
        mmap(NULL, mapping_size(slots), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    slots->mapping = mapping;
    char *memory = mapping + (HUGE_PAGE - (uintptr_t)mapping % HUGE_PAGE) % HUGE_PAGE;
    (void)madvise(memory, bytes, MADV_HUGEPAGE);
    /* Sharing them with a child would move the parent's away from where the GPU reads. */
    if (madvise(memory, bytes, MADV_DONTFORK) == 0 &&
        ol_cuda.cuMemHostRegister(memset(memory, 0, bytes), bytes, CU_MEMHOSTREGISTER_PORTABLE) ==
            CUDA_SUCCESS)
        return memory;
    unmap(slots);
    return NULL;
}

static objlane_status pin(ol_slots *slots, int device)
{
    size_t bytes = slots->count * slots->size;
    void *memory = pin_own_pages(slots, bytes);
    objlane_status status =
        memory ? OBJLANE_OK
               : ol_cuda_check(ol_cuda.cuMemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_PORTABLE),
                               "cannot pin memory for staging");
    if (status != OBJLANE_OK)
        return status;
    for (size_t i = 0; i < slots->count; i++)
        slots->each[i].memory = (char *)memory + i * slots->size;
    slots->pinning_device = device;
    ol_count(&slots->counters->driver_allocations, 1);
    ol_count(&slots->counters->pinned_bytes, bytes);
    return OBJLANE_OK;
}

objlane_status ol_slots_prepare(ol_slots *slots, int device)
{
    if (slots->channels[device] && slots->each[0].memory)
        return OBJLANE_OK;
    objlane_status status = ol_device_enter(device);
    if (status != OBJLANE_OK)
        return status;
    if (!slots->channels[device])
        status = open_channel(slots, device);
    if (status == OBJLANE_OK && !slots->each[0].memory)
        status = pin(slots, device);
    ol_device_leave();
    return status;
}

CUstream ol_slots_stream(const ol_slots *slots, int device)
{
    return slots->channels[device]->stream;
}

static CUevent event_of(const ol_slots *slots, const ol_slot *slot)
{
    return slots->channels[slot->device]->events[slot - slots->each];
}

objlane_status ol_slot_mark_busy(const ol_slots *slots, ol_slot *slot)
{
    CUstream stream = ol_slots_stream(slots, slot->device);
    CUresult result = ol_cuda.cuEventRecord(event_of(slots, slot), stream);
    slot->is_busy = result == CUDA_SUCCESS;
    if (!slot->is_busy)
        (void)ol_cuda.cuStreamSynchronize(stream);
    return ol_cuda_check(result, "cannot mark a staged copy");
}

objlane_status ol_slot_await(const ol_slots *slots, ol_slot *slot, bool waits)
{
    if (!slot->is_busy)
        return OBJLANE_OK;
    objlane_status status = ol_device_enter(slot->device);
    if (status == OBJLANE_OK) {
        CUevent event = event_of(slots, slot);
        status = ol_cuda_check_query(waits ? ol_cuda.cuEventSynchronize(event)
                                           : ol_cuda.cuEventQuery(event),
                                     "a staged copy failed");
        /* Whatever went wrong, no copy may be left to run later. */
        if (status != OBJLANE_OK && status != OBJLANE_PENDING)
            (void)ol_cuda.cuStreamSynchronize(ol_slots_stream(slots, slot->device));
        ol_device_leave();
    }
    slot->is_busy = status == OBJLANE_PENDING;
    return status;
}
