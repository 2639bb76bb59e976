/* The live form of objlane_counters, which every layer adds to. */
#ifndef OL_BASE_COUNTERS_H
#define OL_BASE_COUNTERS_H

#include <stdatomic.h>
#include <stdint.h>

typedef struct ol_counters {
    _Atomic uint64_t requests;
    _Atomic uint64_t retries;
    _Atomic uint64_t hedges;
    _Atomic uint64_t host_bytes;
    _Atomic uint64_t staged_bytes;
    _Atomic uint64_t rdma_bytes;
    _Atomic uint64_t rdma_fallbacks;
    _Atomic uint64_t gdrcopy_copies;
    _Atomic uint64_t cuda_copies;
    _Atomic uint64_t driver_allocations;
    _Atomic uint64_t pinned_bytes;
} ol_counters;

static inline void ol_count(_Atomic uint64_t *counter, uint64_t amount)
{
    atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

#endif
