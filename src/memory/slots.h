/* One thread's pinned slots for one direction, with a stream on each GPU that they serve. */
#ifndef OL_MEMORY_SLOTS_H
#define OL_MEMORY_SLOTS_H

#include "base/counters.h"
#include "memory/cuda.h"
#include "memory/device.h"

enum {
    OL_MOST_SLOTS = 6
};

typedef struct ol_slot {
    char *memory;
    int device;    /* of its latest copies */
    bool is_busy;  /* they may not have finished */
    bool is_owned; /* by a reader */
} ol_slot;

typedef struct ol_slots {
    ol_counters *counters; /* borrowed */
    size_t count;
    size_t size;
    ol_slot each[OL_MOST_SLOTS]; /* the first owns the memory of all */
    char *mapping;               /* owned; holds that memory, unless the driver allocated it */
    size_t readers;
    int pinning_device;
    struct ol_channel *channels[OL_MAX_DEVICES]; /* owned */
} ol_slots;

void ol_slots_init(ol_slots *slots, size_t count, size_t size, ol_counters *counters);

/* Once every copy has finished. */
void ol_slots_free(ol_slots *slots);

/* Pins the memory and makes the device's stream, the first time. The rest need this done. */
objlane_status ol_slots_prepare(ol_slots *slots, int device);

CUstream ol_slots_stream(const ol_slots *slots, int device);

/* In the context of the slot's device, after its copies have been queued. */
objlane_status ol_slot_mark_busy(const ol_slots *slots, ol_slot *slot);

/* OBJLANE_PENDING unless it `waits`. After anything else, no copy touches the slot. */
objlane_status ol_slot_await(const ol_slots *slots, ol_slot *slot, bool waits);

#endif
