/* What the files of the stand-in driver share. One lock guards all of it. */
#ifndef STANDIN_DRIVER_H
#define STANDIN_DRIVER_H

#include "application.h"
#include "base/list.h"
#include "standin.h"

#define DECLARE(name, symbol, ...) CUresult symbol(__VA_ARGS__);
OL_CUDA_FUNCTIONS(DECLARE)
APPLICATION_FUNCTIONS(DECLARE)

#define CALLER __builtin_return_address(0)
#pragma GCC visibility push(hidden)

enum {
    MOST_DEVICES = 2
};

struct CUctx_st {
    int device;
    bool is_active;
    CUstream legacy; /* made on first use */
};

typedef enum call_needs {
    NEEDS_DRIVER = 0,
    NEEDS_CONTEXT = 1,
    /* Not allowed while any thread captures a graph, unless this one is in relaxed mode. */
    UPSETS_CAPTURE = 2
} call_needs;

/* Every call starts with enter(), which takes the lock whatever it returns, and ends with leave().
 */
CUresult enter(const char *symbol, unsigned needs);
CUresult leave(CUresult result);
void pause_unlocked(void);

CUcontext current_context(void);
CUcontext context_of(int device);
bool is_library(const void *caller);

/* The CPU's view of a range: NULL if it is in no allocation, or runs off one. */
char *reach(const void *address, size_t size);
bool is_device_memory(const void *address);
bool is_known_memory(const void *address);
void free_allocation(void *address);

/* A stream's place in its queue. */
typedef struct mark {
    CUstream stream; /* NULL for none */
    uint64_t position;
} mark;

typedef struct work {
    ol_link link;
    bool (*run)(struct work *); /* false if it cannot finish yet */
    uint64_t due;
    mark after;
    char *to;
    const char *from;
    uint64_t size;
    uint32_t value;
    void *owned;
} work;

/* Copies `job` to the end of the stream. */
CUresult enqueue(CUstream handle, const void *caller, work job);
CUresult wait_for_stream(CUstream handle, const void *caller);
/* As on a GPU, other threads' calls are held up meanwhile. */
void wait_for_device(const void *caller);
bool spoil_captures(void);
uint64_t delay(void);

#pragma GCC visibility pop
#endif
