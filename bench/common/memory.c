#include "common/memory.h"

#include "common/common.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* Set by device_open(), before there are threads. No context means the host. */
static void *context;
static struct {
    int (*init)(unsigned flags);
    int (*get_device)(int *device, int ordinal);
    int (*retain_context)(void **context, int device);
    int (*set_context)(void *context);
    int (*synchronize)(void);
    int (*allocate)(char **memory, size_t size);
    int (*allocate_pinned)(void **memory, size_t size, unsigned flags);
    int (*write)(char *memory, const void *source, size_t length);
    int (*read)(void *destination, const char *memory, size_t length);
    int (*set)(char *memory, unsigned char value, size_t length);
} cuda;

static void check(int result, const char *step)
{
    if (result != 0)
        fail("%s: CUDA error %d", step, result);
}

static void *driver_function(const char *name)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = library ? dlsym(library, name) : NULL;
    if (!function)
        fail("loading the CUDA driver: %s", dlerror());
    return function;
}

void device_open(void)
{
    const char *name = text_setting("device", "cpu");
    if (strcmp(name, "cpu") == 0)
        return;
    if (strncmp(name, "cuda:", 5) != 0)
        fail("device=%s is neither cpu nor cuda:N", name);
    cuda.init = driver_function("cuInit");
    cuda.get_device = driver_function("cuDeviceGet");
    cuda.retain_context = driver_function("cuDevicePrimaryCtxRetain");
    cuda.set_context = driver_function("cuCtxSetCurrent");
    cuda.synchronize = driver_function("cuCtxSynchronize");
    cuda.allocate = driver_function("cuMemAlloc_v2");
    cuda.allocate_pinned = driver_function("cuMemHostAlloc");
    cuda.write = driver_function("cuMemcpyHtoD_v2");
    cuda.read = driver_function("cuMemcpyDtoH_v2");
    cuda.set = driver_function("cuMemsetD8_v2");

    int device;
    check(cuda.init(0), "starting the driver");
    check(cuda.get_device(&device, (int)strtol(name + 5, NULL, 10)), name);
    check(cuda.retain_context(&context, device), name);
}

bool device_is_host(void)
{
    return !context;
}

/* Whether there is a GPU, which is then this thread's. */
static bool enter_gpu(void)
{
    if (context)
        check(cuda.set_context(context), "entering the context");
    return context;
}

char *device_allocate(uint64_t size)
{
    if (!enter_gpu())
        return allocate_large(size);
    char *memory;
    check(cuda.allocate(&memory, size), "allocating device memory");
    return memory;
}

void *device_allocate_pinned(uint64_t size)
{
    if (!enter_gpu())
        return allocate_large(size);
    void *memory;
    check(cuda.allocate_pinned(&memory, size, 0), "allocating pinned memory");
    return memory;
}

void device_write(char *memory, const void *source, uint64_t length)
{
    if (enter_gpu())
        check(cuda.write(memory, source, length), "copying to the device");
    else
        memcpy(memory, source, length);
}

void device_read(void *destination, const char *memory, uint64_t length)
{
    if (enter_gpu())
        check(cuda.read(destination, memory, length), "copying from the device");
    else
        memcpy(destination, memory, length);
}

void device_clear(char *memory, uint64_t length)
{
    if (!enter_gpu()) {
        memset(memory, 0, length);
        return;
    }
    check(cuda.set(memory, 0, length), "clearing device memory");
    check(cuda.synchronize(), "clearing device memory");
}
