/* What the longer examples share. They end at the first error, to stay short. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <objlane.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static inline void require(bool condition, const char *message)
{
    if (!condition) {
        fflush(stdout);
        fprintf(stderr, "%s\n", message);
        _Exit(1);
    }
}

static inline void check(objlane_status status)
{
    require(status == OBJLANE_OK, status == OBJLANE_OK ? "" : objlane_last_error());
}

static inline double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static inline void print_rate(const char *what, uint64_t bytes, double start)
{
    double seconds = now() - start;
    printf("  %-9s %4.0f MiB in %5.2f s, %5.2f GB/s\n", what, (double)bytes / (1 << 20), seconds,
           (double)bytes / seconds / 1e9);
}

/* Device memory where there is a GPU. `capability` says which, or why not. */
static inline objlane_memory_kind best_memory(objlane_client *client,
                                              objlane_capability *capability)
{
    *capability = (objlane_capability){.struct_size = sizeof *capability};
    check(objlane_probe(client, OBJLANE_FEATURE_STAGED, capability));
    return capability->available ? OBJLANE_MEMORY_DEVICE : OBJLANE_MEMORY_HOST;
}

/* The memory lasts until the client is closed. */
static inline void *allocate(objlane_client *client, objlane_memory_kind kind, uint64_t size)
{
    objlane_buffer_options options = {
        .struct_size = sizeof options, .flags = OBJLANE_BUFFER_ZEROED, .memory_kind = kind};
    objlane_buffer_info info = {.struct_size = sizeof info};
    objlane_buffer *buffer;
    check(objlane_buffer_allocate(client, size, &options, &buffer));
    check(objlane_buffer_describe(buffer, &info));
    return info.data;
}

static inline void copy(objlane_client *client, void *destination, void *source, uint64_t size)
{
    check(objlane_copy(client, &(objlane_span){destination, size}, 1, &(objlane_span){source, size},
                       1, NULL, NULL));
}

/* Host memory full of random bytes. */
static inline void *random_bytes(objlane_client *client, uint64_t size)
{
    uint64_t *words = allocate(client, OBJLANE_MEMORY_HOST, size);
    uint64_t state = 1;
    for (uint64_t i = 0; i < size / sizeof *words; i++)
        words[i] = state = state * UINT64_C(6364136223846793005) + 1;
    return words;
}

/* `memory` may be on the device. */
static inline void require_equal(objlane_client *client, void *memory, const void *expected,
                                 uint64_t size)
{
    void *found = malloc(size);
    require(found, "out of memory");
    copy(client, found, memory, size);
    require(memcmp(found, expected, size) == 0, "the bytes differ");
    free(found);
}

#endif
