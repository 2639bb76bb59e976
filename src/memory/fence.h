/* A point in a caller's stream, which transfers wait for without parking any stream. */
#ifndef OL_MEMORY_FENCE_H
#define OL_MEMORY_FENCE_H

#include "objlane.h"

typedef struct ol_fence ol_fence;

/* Marks the work queued so far. *fence is NULL when there is none left to wait for. A stream that
 * is capturing a graph is refused. The default streams are those of `device` or, for OL_HOST, of
 * the calling thread's context. */
objlane_status ol_fence_record(void *stream, int device, ol_fence **fence);

/* OBJLANE_OK once that work has finished, else OBJLANE_PENDING or a failure. Any thread may ask. */
objlane_status ol_fence_poll(ol_fence *fence);

/* Does not wait. NULL is fine. */
void ol_fence_free(ol_fence *fence);

#endif
