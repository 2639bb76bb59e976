/* The memory of a job, on the device that the setting device=cpu|cuda:N names. It goes to the CUDA
 * driver itself, so that objlane has no part in checking objlane. Nothing is ever freed. */
#ifndef BENCH_MEMORY_H
#define BENCH_MEMORY_H

#include <stdbool.h>
#include <stdint.h>

void device_open(void);
bool device_is_host(void);
char *device_allocate(uint64_t size);

/* Host memory that is pinned if the device is a GPU. */
void *device_allocate_pinned(uint64_t size);

/* From any thread. Each is complete on return. */
void device_write(char *memory, const void *source, uint64_t length);
void device_read(void *destination, const char *memory, uint64_t length);
void device_clear(char *memory, uint64_t length);

#endif
