#include "memory/streams.h"

void ol_streams_init(ol_streams *streams)
{
    pthread_mutex_init(&streams->lock, NULL);
    streams->idle_count = 0;
}

void ol_streams_destroy(ol_streams *streams)
{
    for (size_t i = 0; i < streams->idle_count; i++)
        (void)ol_cuda.cuStreamDestroy(streams->idle[i]);
    pthread_mutex_destroy(&streams->lock);
}

objlane_status ol_streams_take(ol_streams *streams, CUstream *stream)
{
    pthread_mutex_lock(&streams->lock);
    *stream = streams->idle_count > 0 ? streams->idle[--streams->idle_count] : NULL;
    pthread_mutex_unlock(&streams->lock);
    if (*stream)
        return OBJLANE_OK;
    return ol_cuda_check(ol_cuda.cuStreamCreate(stream, CU_STREAM_NON_BLOCKING),
                         "cannot create a CUDA stream");
}

void ol_streams_give(ol_streams *streams, CUstream stream)
{
    pthread_mutex_lock(&streams->lock);
    bool has_room = streams->idle_count < OL_IDLE_STREAMS;
    if (has_room)
        streams->idle[streams->idle_count++] = stream;
    pthread_mutex_unlock(&streams->lock);
    if (!has_room)
        (void)ol_cuda.cuStreamDestroy(stream);
}

objlane_status ol_event_record(CUevent *event, CUstream stream)
{
    CUresult result = *event ? CUDA_SUCCESS : ol_cuda.cuEventCreate(event, CU_EVENT_DISABLE_TIMING);
    if (result == CUDA_SUCCESS)
        result = ol_cuda.cuEventRecord(*event, stream);
    return ol_cuda_check(result, "cannot record an event on the CUDA stream");
}
