/* Idle non-blocking streams of one GPU, lent to one user at a time so that nobody queues behind
 * another's work. Calls are made in that GPU's context. */
#ifndef OL_MEMORY_STREAMS_H
#define OL_MEMORY_STREAMS_H

#include <pthread.h>

#include "memory/cuda.h"

enum {
    OL_IDLE_STREAMS = 64
};

typedef struct ol_streams {
    pthread_mutex_t lock; /* guards the rest */
    CUstream idle[OL_IDLE_STREAMS];
    size_t idle_count;
} ol_streams;

void ol_streams_init(ol_streams *streams);
void ol_streams_destroy(ol_streams *streams);

objlane_status ol_streams_take(ol_streams *streams, CUstream *stream);

/* The stream's work has finished. */
void ol_streams_give(ol_streams *streams, CUstream stream);

/* Records *event, which is made first if it is NULL. */
objlane_status ol_event_record(CUevent *event, CUstream stream);

#endif
