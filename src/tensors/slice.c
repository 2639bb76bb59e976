/* Positions are worked out in bits, for the dtypes that are narrower than a byte. They cannot
 * overflow, since the header's reader has counted the tensor's bits. */
#include "tensors/slice.h"

#include <inttypes.h>

#include "base/error.h"

static uint64_t width(const objlane_slice *slice)
{
    return slice->stop - slice->start;
}

/* The bits from one index of the last cut dimension to the next. */
static uint64_t cut_stride(const ol_runs *runs)
{
    uint64_t stride = runs->tensor->size * 8;
    for (size_t i = 0; i < runs->cut; i++)
        stride /= runs->tensor->shape[i];
    return stride;
}

static uint64_t run_start(const ol_runs *runs, uint64_t stride, uint64_t run)
{
    uint64_t start = 0;
    for (size_t i = runs->cut; i-- > 0;) {
        uint64_t index = runs->slices[i].start;
        if (i + 1 < runs->cut) {
            index += run % width(&runs->slices[i]);
            run /= width(&runs->slices[i]);
        }
        start += index * stride;
        stride *= runs->tensor->shape[i];
    }
    return start;
}

static bool falls_on_bytes(const ol_runs *runs, uint64_t stride)
{
    if (stride % 8 == 0)
        return true;
    if (stride * width(&runs->slices[runs->cut - 1]) % 8 != 0 ||
        run_start(runs, stride, 0) % 8 != 0)
        return false;
    for (size_t i = runs->cut - 1; i > 0; i--) {
        stride *= runs->tensor->shape[i];
        if (width(&runs->slices[i - 1]) > 1 && stride % 8 != 0)
            return false;
    }
    return true;
}

objlane_status ol_runs_plan(const objlane_tensor *tensor, const objlane_slice *slices,
                            size_t slice_count, ol_runs *runs)
{
    *runs = (ol_runs){.tensor = tensor, .slices = slices};
    if (slice_count > tensor->rank || (slice_count > 0 && !slices))
        return ol_fail(OBJLANE_ERR_INVALID, "tensor \"%s\" has %zu dimensions, and %zu slices%s",
                       tensor->name, tensor->rank, slice_count, slices ? "" : " at NULL");
    bool is_empty = tensor->size == 0;
    for (size_t i = 0; i < slice_count; i++) {
        if (slices[i].start > slices[i].stop || slices[i].stop > tensor->shape[i])
            return ol_fail(OBJLANE_ERR_RANGE,
                           "the slice %" PRIu64 ":%" PRIu64
                           " is outside dimension %zu of tensor \"%s\", of size %" PRIu64,
                           slices[i].start, slices[i].stop, i, tensor->name, tensor->shape[i]);
        is_empty = is_empty || width(&slices[i]) == 0;
        if (width(&slices[i]) != tensor->shape[i])
            runs->cut = i + 1;
    }
    if (is_empty)
        return OBJLANE_OK;

    uint64_t stride = cut_stride(runs);
    if (!falls_on_bytes(runs, stride))
        return ol_fail(OBJLANE_ERR_INVALID, "the slice of tensor \"%s\" would split a byte",
                       tensor->name);
    runs->length = stride * (runs->cut ? width(&slices[runs->cut - 1]) : 1) / 8;
    runs->count = 1;
    for (size_t i = 0; i + 1 < runs->cut; i++)
        runs->count *= width(&slices[i]);
    return OBJLANE_OK;
}

uint64_t ol_runs_start(const ol_runs *runs, uint64_t run)
{
    return run_start(runs, cut_stride(runs), run) / 8;
}

void ol_runs_write(const ol_runs *runs, uint64_t offset, void *memory, objlane_extent *extents)
{
    uint64_t stride = runs->count ? cut_stride(runs) : 0;
    for (uint64_t run = 0; run < runs->count; run++)
        extents[run] = (objlane_extent){.offset = offset + run_start(runs, stride, run) / 8,
                                        .length = runs->length,
                                        .memory = (char *)memory + run * runs->length};
}
