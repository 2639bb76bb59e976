#include "changes/weights.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/client.h"
#include "base/error.h"
#include "base/util.h"
#include "codec/changes_index.h"

#define SLICE_SIZE (32 * OL_MIB)
#define MOST_BYTES (UINT64_C(1) << 48)

static const char *fault_of(const objlane_weights *own, const objlane_weights *last)
{
    if (own->width != 1 && own->width != 2 && own->width != 4)
        return "the width is not 1, 2 or 4";
    if ((own->offset | own->size) % own->width)
        return "the offset or the size is no multiple of the width";
    if (own->offset > MOST_BYTES || own->size > MOST_BYTES)
        return "the offset or the size is over 256 TiB";
    if (last && (own->tensor < last->tensor ||
                 (own->tensor == last->tensor && own->offset < last->offset + last->size)))
        return "the list is not in the order of tensors and offsets";
    return NULL;
}

objlane_status ol_weights_check(const objlane_client *client, const objlane_weights *weights,
                                size_t count)
{
    objlane_status status = ol_client_check(client);
    if (status != OBJLANE_OK)
        return status;
    if ((count > 0 && !weights) || count > UINT32_MAX)
        return ol_fail(OBJLANE_ERR_INVALID, "the list of weights is NULL or too long");
    for (size_t i = 0; i < count; i++) {
        const char *fault = fault_of(&weights[i], i > 0 ? &weights[i - 1] : NULL);
        if (fault)
            return ol_fail(OBJLANE_ERR_INVALID, "weights[%zu]: %s", i, fault);
    }
    return OBJLANE_OK;
}

objlane_status ol_weights_locate(const objlane_weights *weights, const void *memory,
                                 ol_locator *locator, int *device)
{
    objlane_status status = ol_memory_locate(locator, memory, weights->size, device);
    /* On the host any address will do, since a mapped safetensors file need not be aligned. */
    if (status == OBJLANE_OK && *device != OL_HOST && (uintptr_t)memory % weights->width)
        status = ol_fail(OBJLANE_ERR_INVALID, "the device memory is not aligned to the width");
    if (status != OBJLANE_OK)
        ol_error_prefix("tensor %" PRIu32, weights->tensor);
    return status;
}

static objlane_status locate_slice(ol_slice *slice, bool has_previous, ol_locator locators[2])
{
    const objlane_weights *own = slice->weights;
    objlane_status status = ol_weights_locate(own, own->memory, &locators[0], &slice->device);
    int other = slice->device;
    if (status == OBJLANE_OK && has_previous)
        status = ol_weights_locate(own, own->previous, &locators[1], &other);
    slice->is_staged = other != slice->device;
    if (status == OBJLANE_OK && slice->is_staged && slice->device == OL_HOST)
        return ol_fail(OBJLANE_ERR_INVALID,
                       "tensor %" PRIu32 " is in host memory, so `previous` must be too",
                       own->tensor);
    return status;
}

objlane_status ol_slices_cut(const objlane_weights *weights, size_t count, bool has_previous,
                             ol_slices *slices)
{
    size_t total = 1;
    for (size_t i = 0; i < count; i++)
        total += ol_divide_up(weights[i].size, SLICE_SIZE);
    *slices = (ol_slices){.items = calloc(total, sizeof(ol_slice))};
    if (!slices->items)
        return ol_fail_no_memory();
    ol_locator locators[2] = {{0}};
    for (size_t i = 0; i < count; i++) {
        ol_slice slice = {.weights = &weights[i], .owner = (uint32_t)i};
        objlane_status status =
            weights[i].size ? locate_slice(&slice, has_previous, locators) : OBJLANE_OK;
        if (status != OBJLANE_OK)
            return status;
        for (; slice.start < weights[i].size; slice.start += slice.size) {
            slice.size = ol_min(SLICE_SIZE, weights[i].size - slice.start);
            slices->items[slices->count++] = slice;
        }
        slices->bytes += weights[i].size;
    }
    return OBJLANE_OK;
}

uint64_t ol_slice_stride(const ol_slice *slice)
{
    return ol_round_up(slice->size, 256);
}

size_t ol_slices_batch_end(const ol_slices *slices, size_t first)
{
    const ol_slice *model = &slices->items[first];
    uint64_t jobs = 0;
    uint64_t bytes = 0;
    size_t end = first;
    for (; end < slices->count; end++) {
        const ol_slice *slice = &slices->items[end];
        jobs += ol_change_block_count(slice->size, slice->weights->width);
        bytes += ol_slice_stride(slice);
        if (slice->device != model->device || slice->is_staged != model->is_staged ||
            jobs > OL_BATCH_JOBS || (slice->is_staged && bytes > OL_STAGE_SIZE))
            break;
    }
    return end;
}

static void plan_slice(const ol_slice *slice, uint64_t previous, ol_worker *worker)
{
    const objlane_weights *own = slice->weights;
    uint64_t block_size = (uint64_t)OL_CHANGE_VALUES * own->width;
    for (uint64_t at = 0; at < slice->size; at += block_size)
        worker->jobs[worker->count++] =
            (ol_change_job){.values = (uintptr_t)own->memory + slice->start + at,
                            .previous = previous + at,
                            .offset = own->offset + slice->start + at,
                            .size = (uint32_t)ol_min(block_size, slice->size - at),
                            .owner = slice->owner,
                            .width = (uint8_t)own->width};
}

objlane_status ol_slices_plan(const ol_slice *first, const ol_slice *end, const void *stage,
                              ol_worker *worker)
{
    objlane_status status = ol_worker_move(worker, first->device);
    uint64_t staged = (uintptr_t)stage;
    for (const ol_slice *slice = first; slice < end && status == OBJLANE_OK; slice++) {
        if (slice->start == 0)
            status = ol_worker_reach(worker, slice->weights->memory);
        uint64_t previous = (uintptr_t)slice->weights->previous + slice->start;
        plan_slice(slice, slice->is_staged ? staged : previous, worker);
        staged += ol_slice_stride(slice);
    }
    return status;
}

objlane_status ol_slices_sum(ol_worker *worker, uint64_t *sums)
{
    objlane_status status = ol_worker_run(worker, OL_STEP_SUM);
    for (size_t i = 0; i < worker->count && status == OBJLANE_OK; i++)
        sums[worker->jobs[i].owner] += worker->jobs[i].sum;
    return status;
}

objlane_status objlane_weights_sum(objlane_client *client, const objlane_weights *weights,
                                   size_t count, uint64_t *sums)
{
    objlane_status status = ol_weights_check(client, weights, count);
    if (status != OBJLANE_OK || count == 0)
        return status;
    if (!sums)
        return ol_fail(OBJLANE_ERR_INVALID, "objlane_weights_sum needs a place for the sums");
    memset(sums, 0, count * sizeof *sums);
    ol_slices slices;
    ol_worker worker = {.client = client};
    status = ol_slices_cut(weights, count, false, &slices);
    for (size_t first = 0, end; first < slices.count && status == OBJLANE_OK; first = end) {
        end = ol_slices_batch_end(&slices, first);
        status = ol_slices_plan(slices.items + first, slices.items + end, NULL, &worker);
        if (status == OBJLANE_OK)
            status = ol_slices_sum(&worker, sums);
    }
    ol_worker_end(&worker);
    free(slices.items);
    return status;
}
