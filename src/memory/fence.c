#include "memory/fence.h"

#include <stdlib.h>

#include "base/error.h"
#include "memory/device.h"
#include "memory/streams.h"

struct ol_fence {
    CUcontext context; /* the stream's */
    CUevent event;
};

/* On a thread with no context, the CUDA runtime takes a default stream to be the first GPU's.
 * Returns false if no such stream exists yet. */
static bool find_default_stream(int *device)
{
    CUcontext context = NULL;
    unsigned flags = 0;
    int is_active = 0;
    if (!ol_cuda_is_started())
        return false;
    if (ol_cuda.cuCtxGetCurrent(&context) == CUDA_SUCCESS && context)
        return true;
    *device = 0;
    return ol_cuda.cuDevicePrimaryCtxGetState(0, &flags, &is_active) == CUDA_SUCCESS && is_active;
}

static objlane_status record(CUstream stream, ol_fence **recorded)
{
    ol_fence *fence = calloc(1, sizeof *fence);
    if (!fence)
        return ol_fail_no_memory();
    objlane_status status =
        ol_cuda_check(ol_cuda.cuCtxGetCurrent(&fence->context), "cannot use the CUDA stream");
    if (status == OBJLANE_OK)
        status = ol_event_record(&fence->event, stream);
    if (status == OBJLANE_OK)
        *recorded = fence;
    else
        ol_fence_free(fence);
    return status;
}

objlane_status ol_fence_record(void *stream, int device, ol_fence **fence)
{
    *fence = NULL;
    if (!stream)
        stream = CU_STREAM_LEGACY;
    if (device == OL_HOST && ol_stream_is_default(stream) && !find_default_stream(&device))
        return OBJLANE_OK;
    objlane_status status = ol_stream_enter(stream, device);
    if (status != OBJLANE_OK)
        return status;
    /* An idle legacy stream still comes after the work of every blocking stream. */
    status = stream == CU_STREAM_LEGACY ? OBJLANE_PENDING
                                        : ol_cuda_check_query(ol_cuda.cuStreamQuery(stream),
                                                              "earlier work on the stream failed");
    if (status == OBJLANE_PENDING)
        status = record(stream, fence);
    ol_device_leave();
    return status;
}

objlane_status ol_fence_poll(ol_fence *fence)
{
    if (!fence)
        return OBJLANE_OK;
    objlane_status status = ol_context_enter(fence->context);
    if (status != OBJLANE_OK)
        return status;
    status = ol_cuda_check_query(ol_cuda.cuEventQuery(fence->event),
                                 "earlier work on the stream failed");
    ol_device_leave();
    return status;
}

void ol_fence_free(ol_fence *fence)
{
    if (!fence)
        return;
    if (fence->event && ol_cuda.cuCtxPushCurrent(fence->context) == CUDA_SUCCESS) {
        (void)ol_cuda.cuEventDestroy(fence->event);
        (void)ol_cuda.cuCtxPopCurrent(&fence->context);
    }
    free(fence);
}
