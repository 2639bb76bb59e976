/* A slice of a tensor as runs of bytes. */
#ifndef OL_TENSORS_SLICE_H
#define OL_TENSORS_SLICE_H

#include "objlane.h"

/* It borrows the tensor and the slices. */
typedef struct ol_runs {
    const objlane_tensor *tensor;
    const objlane_slice *slices;
    size_t cut;      /* the last dimension that is not whole, plus one; 0 for the whole tensor */
    uint64_t count;  /* 0 if there are no bytes */
    uint64_t length; /* of each run */
} ol_runs;

objlane_status ol_runs_plan(const objlane_tensor *tensor, const objlane_slice *slices,
                            size_t slice_count, ol_runs *runs);

/* Where a run starts, in bytes from the start of the tensor. */
uint64_t ol_runs_start(const ol_runs *runs, uint64_t run);

/* Fills runs->count extents, for a tensor at `offset` whose slice lands at `memory`. */
void ol_runs_write(const ol_runs *runs, uint64_t offset, void *memory, objlane_extent *extents);

#endif
