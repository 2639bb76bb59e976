/* The stand-in driver's streams and events. Work runs on the thread that waits or asks for it. */
#include <stdatomic.h>
#include <stdlib.h>

#include "driver.h"

/* Kept after it is destroyed, since its work goes on and events may point at it. */
struct CUstream_st {
    ol_link link;
    CUcontext context;
    bool is_blocking; /* ordered with the legacy stream */
    bool is_destroyed;
    bool is_capturing;
    bool capture_is_spoilt;
    ol_link queue;
    uint64_t queued;
    uint64_t finished;
};

struct CUevent_st {
    CUcontext context;
    mark mark;
};

static ol_link streams = {&streams, &streams};
static unsigned capture_count;
static _Atomic uint64_t device_waits;

static void *zeroed(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        standin_abort("out of memory");
    return memory;
}

static CUstream make_stream(bool is_blocking)
{
    CUstream stream = zeroed(sizeof *stream);
    stream->context = current_context();
    stream->is_blocking = is_blocking;
    ol_list_init(&stream->queue);
    ol_list_append(&streams, &stream->link);
    return stream;
}

/* The per-thread stream is taken to be the legacy one, which only orders more. */
static CUresult resolve(CUstream *stream, const void *caller)
{
    if (!*stream && is_library(caller))
        standin_abort("libobjlane uses the NULL stream");
    if ((uintptr_t)*stream > (uintptr_t)CU_STREAM_PER_THREAD) {
        if ((*stream)->is_destroyed)
            standin_abort("a stream is used after it was destroyed");
        return CUDA_SUCCESS;
    }
    CUcontext context = current_context();
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!context->legacy)
        context->legacy = make_stream(false);
    *stream = context->legacy;
    return CUDA_SUCCESS;
}

static CUresult enter_stream(const char *symbol, unsigned needs, CUstream *stream,
                             const void *caller)
{
    CUresult result = enter(symbol, needs);
    return result == CUDA_SUCCESS ? resolve(stream, caller) : result;
}

/* Runs what is due up to the mark, and returns whether it was reached. */
static bool advance(mark goal) // NOLINT(misc-no-recursion): streams wait for streams
{
    while (goal.stream && goal.stream->finished < goal.position) {
        work *job = OL_CONTAINER_OF(goal.stream->queue.next, work, link);
        if (ol_now() < job->due || !advance(job->after) || (job->run && !job->run(job)))
            return false;
        goal.stream->queue.next = job->link.next;
        job->link.next->previous = &goal.stream->queue;
        goal.stream->finished++;
        free(job->owned);
        free(job);
    }
    return true;
}

static mark end_of(CUstream stream)
{
    return (mark){stream, stream ? stream->queued : 0};
}

static void append(CUstream stream, work job)
{
    work *kept = zeroed(sizeof *kept);
    *kept = job;
    kept->due = job.run ? ol_now() + delay() : 0;
    ol_list_append(&stream->queue, &kept->link);
    stream->queued++;
}

static void follow(CUstream stream, CUstream earlier)
{
    if (earlier && earlier->finished < earlier->queued)
        append(stream, (work){.after = end_of(earlier)});
}

static void keep_legacy_order(CUstream stream)
{
    if (stream->is_blocking)
        follow(stream, stream->context->legacy);
    if (stream != stream->context->legacy)
        return;
    OL_LIST_EACH (link, &streams) {
        CUstream other = OL_CONTAINER_OF(link, struct CUstream_st, link);
        if (other->is_blocking && other->context == stream->context)
            follow(stream, other);
    }
}

CUresult enqueue(CUstream handle, const void *caller, work job)
{
    CUresult result = resolve(&handle, caller);
    if (result == CUDA_SUCCESS && handle->context != current_context())
        standin_abort("work is queued on a stream whose context is not current");
    if (result == CUDA_SUCCESS && handle->is_capturing && is_library(caller))
        standin_abort("libobjlane queues work on a stream that is capturing a graph");
    if (result != CUDA_SUCCESS || handle->is_capturing) {
        free(job.owned);
        return result;
    }
    keep_legacy_order(handle);
    append(handle, job);
    return CUDA_SUCCESS;
}

static void wait_for(mark goal)
{
    while (!advance(goal))
        pause_unlocked();
}

static CUresult refuse_capturing(CUstream stream)
{
    stream->capture_is_spoilt |= stream->is_capturing;
    return stream->is_capturing ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

CUresult wait_for_stream(CUstream handle, const void *caller)
{
    CUresult result = resolve(&handle, caller);
    if (result == CUDA_SUCCESS)
        result = refuse_capturing(handle);
    if (result == CUDA_SUCCESS) {
        keep_legacy_order(handle);
        wait_for(end_of(handle));
    }
    return result;
}

void wait_for_device(const void *caller)
{
    struct timespec pause = ol_timespec(50 * OL_MICROSECOND);
    device_waits += is_library(caller);
    OL_LIST_EACH (link, &streams) {
        CUstream stream = OL_CONTAINER_OF(link, struct CUstream_st, link);
        while (stream->context == current_context() && !advance(end_of(stream)))
            nanosleep(&pause, NULL);
    }
}

uint64_t standin_device_waits(void)
{
    return device_waits;
}

bool spoil_captures(void)
{
    if (capture_count == 0)
        return false;
    OL_LIST_EACH (link, &streams)
        (void)refuse_capturing(OL_CONTAINER_OF(link, struct CUstream_st, link));
    return true;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    if (!(flags & CU_STREAM_NON_BLOCKING) && is_library(CALLER))
        standin_abort("libobjlane makes a stream that waits for the legacy stream");
    if (result == CUDA_SUCCESS) {
        *stream = make_stream(!(flags & CU_STREAM_NON_BLOCKING));
        standin_count_objects(1);
    }
    return leave(result);
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority)
{
    (void)priority;
    (void)standin_note_call(__func__);
    if (!(flags & CU_STREAM_NON_BLOCKING) && is_library(CALLER))
        standin_abort("libobjlane makes a stream that waits for the legacy stream");
    return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy_v2(CUstream stream)
{
    CUresult result = enter_stream(__func__, NEEDS_DRIVER, &stream, CALLER);
    if (result == CUDA_SUCCESS) {
        stream->is_destroyed = true;
        standin_count_objects(-1);
    }
    return leave(result);
}

CUresult cuStreamQuery(CUstream stream)
{
    CUresult result = enter_stream(__func__, UPSETS_CAPTURE, &stream, CALLER);
    if (result == CUDA_SUCCESS)
        result = refuse_capturing(stream);
    return leave(result == CUDA_SUCCESS && !advance(end_of(stream)) ? CUDA_ERROR_NOT_READY
                                                                    : result);
}

/* An injected failure still waits, as a GPU that has failed touches nothing more. */
CUresult cuStreamSynchronize(CUstream stream)
{
    CUresult injected = enter(__func__, UPSETS_CAPTURE);
    CUresult result = injected == CUDA_ERROR_NOT_INITIALIZED ? 0 : wait_for_stream(stream, CALLER);
    return leave(injected != CUDA_SUCCESS ? injected : result);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    (void)flags;
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    return leave(result == CUDA_SUCCESS ? enqueue(stream, CALLER, (work){.after = event->mark})
                                        : result);
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    CUresult result = enter_stream(__func__, NEEDS_DRIVER, &stream, CALLER);
    if (result == CUDA_SUCCESS)
        *context = stream->context;
    return leave(result);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    CUresult result = enter_stream(__func__, NEEDS_DRIVER, &stream, CALLER);
    if (result == CUDA_SUCCESS)
        *status = stream->is_capturing;
    return leave(result);
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode)
{
    (void)mode;
    CUresult result = enter_stream(__func__, NEEDS_DRIVER, &stream, CALLER);
    if (result == CUDA_SUCCESS) {
        stream->is_capturing = true;
        stream->capture_is_spoilt = false;
        capture_count++;
    }
    return leave(result);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    CUresult result = enter_stream(__func__, NEEDS_DRIVER, &stream, CALLER);
    *graph = NULL;
    if (result == CUDA_SUCCESS) {
        stream->is_capturing = false;
        capture_count--;
        result = stream->capture_is_spoilt ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
    }
    return leave(result);
}

CUresult cuGraphDestroy(CUgraph graph)
{
    (void)graph;
    return leave(enter(__func__, NEEDS_DRIVER));
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    (void)flags;
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    if (result == CUDA_SUCCESS) {
        *event = zeroed(sizeof **event);
        (*event)->context = current_context();
        standin_count_objects(1);
    }
    return leave(result);
}

CUresult cuEventDestroy_v2(CUevent event)
{
    CUresult result = enter(__func__, NEEDS_DRIVER);
    if (result == CUDA_SUCCESS) {
        free(event);
        standin_count_objects(-1);
    }
    return leave(result);
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    CUresult result = enter_stream(__func__, NEEDS_DRIVER, &stream, CALLER);
    if (result == CUDA_SUCCESS && event->context != stream->context)
        result = CUDA_ERROR_INVALID_HANDLE;
    if (result == CUDA_SUCCESS)
        result = enqueue(stream, CALLER, (work){0});
    if (result == CUDA_SUCCESS)
        event->mark = end_of(stream);
    return leave(result);
}

/* An injected failure still waits, as in cuStreamSynchronize. */
static CUresult ask_event(const char *symbol, CUevent event, bool wait)
{
    CUresult result = enter(symbol, UPSETS_CAPTURE);
    if (result != CUDA_ERROR_NOT_INITIALIZED && (wait || result != CUDA_SUCCESS))
        wait_for(event->mark);
    return leave(result == CUDA_SUCCESS && !advance(event->mark) ? CUDA_ERROR_NOT_READY : result);
}

CUresult cuEventQuery(CUevent event)
{
    return ask_event(__func__, event, false);
}

CUresult cuEventSynchronize(CUevent event)
{
    return ask_event(__func__, event, true);
}
