/* A stand-in libgdrapi.so.2 over the stand-in driver. It aborts on a wrong alignment or order of
 * calls. STANDIN_GDRCOPY is "gdrdrv" (the default), "dma-buf" or "none". */
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "memory/gdrapi.h"
#include "standin.h"

#define DECLARE(result, name, ...) result name(__VA_ARGS__);
OL_GDR_FUNCTIONS(DECLARE)

struct gdr {
    bool uses_dma_buf;
    size_t page;
    unsigned pins;
    atomic_bool is_in_call;
};

typedef struct pinning {
    uint64_t address;
    size_t size;
    char *window; /* inaccessible, so that only the copy calls work on it; NULL until mapped */
} pinning;

static void require(bool condition, const char *complaint)
{
    if (!condition)
        standin_abort(complaint);
}

static pinning *pinning_of(gdr_mh_t pin)
{
    require(pin.value != 0, "GDRCopy is given no pin");
    return (pinning *)pin.value; // NOLINT(performance-no-int-to-ptr)
}

static int enter(gdr_t library, const char *symbol)
{
    require(!atomic_exchange(&library->is_in_call, true), "GDRCopy is called by two threads");
    return (int)standin_note_call(symbol);
}

static int leave(gdr_t library, int result)
{
    library->is_in_call = false;
    return result;
}

gdr_t gdr_open(void)
{
    const char *back_end = getenv("STANDIN_GDRCOPY");
    gdr_t library = back_end && strcmp(back_end, "none") == 0 ? NULL : calloc(1, sizeof *library);
    if (library) {
        library->uses_dma_buf = back_end && strcmp(back_end, "dma-buf") == 0;
        library->page = library->uses_dma_buf ? (size_t)sysconf(_SC_PAGESIZE) : OL_GDR_GPU_PAGE;
        standin_count_objects(1);
    }
    return library;
}

int gdr_close(gdr_t library)
{
    int result = enter(library, __func__);
    require(library->pins == 0, "GDRCopy is closed with memory still pinned");
    standin_count_objects(-1);
    free(library);
    return result;
}

void gdr_runtime_get_version(int *major, int *minor)
{
    *major = 2;
    *minor = 6;
}

int gdr_get_attribute(gdr_t library, gdr_attr_t attribute, int *value)
{
    int result = enter(library, __func__);
    *value = library->uses_dma_buf;
    return leave(library, attribute == OL_GDR_ATTR_USING_DMA_BUF ? result : EINVAL);
}

int gdr_pin_buffer(gdr_t library, unsigned long address, size_t size, uint64_t token,
                   uint32_t space, gdr_mh_t *pin)
{
    int result = enter(library, __func__);
    require(address % library->page == 0 && size % library->page == 0 && size > 0,
            "GDRCopy is asked to pin part of a page");
    if (result != 0 || token != 0 || space != 0 || !standin_backing(address, size))
        return leave(library, result ? result : EINVAL);
    pinning *made = malloc(sizeof *made);
    if (!made)
        return leave(library, ENOMEM);
    *made = (pinning){address, size, NULL};
    pin->value = (uintptr_t)made;
    library->pins++;
    standin_count_objects(1);
    return leave(library, 0);
}

int gdr_unpin_buffer(gdr_t library, gdr_mh_t pin)
{
    int result = enter(library, __func__);
    pinning *old = pinning_of(pin);
    require(!old->window, "GDRCopy is asked to unpin memory that is still mapped");
    require(standin_backing(old->address, old->size), "memory is freed while GDRCopy pins it");
    free(old);
    library->pins--;
    standin_count_objects(-1);
    return leave(library, result);
}

int gdr_get_info_v2(gdr_t library, gdr_mh_t pin, gdr_info_v2_t *info)
{
    int result = enter(library, __func__);
    *info = (gdr_info_v2_t){.address = pinning_of(pin)->address,
                            .mapped_size = pinning_of(pin)->size,
                            .page_size = (uint32_t)library->page,
                            .is_mapped = pinning_of(pin)->window != NULL};
    return leave(library, result);
}

int gdr_map(gdr_t library, gdr_mh_t pin, void **window, size_t size)
{
    int result = enter(library, __func__);
    pinning *pinned = pinning_of(pin);
    require(!pinned->window && size == pinned->size, "GDRCopy maps a pin once, and whole");
    if (result == 0) {
        pinned->window = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        require(pinned->window != MAP_FAILED, "cannot map memory");
        *window = pinned->window;
    }
    return leave(library, result);
}

int gdr_unmap(gdr_t library, gdr_mh_t pin, void *window, size_t size)
{
    int result = enter(library, __func__);
    pinning *pinned = pinning_of(pin);
    require(window && window == pinned->window && size == pinned->size,
            "GDRCopy is asked to unmap what it did not map");
    munmap(window, size);
    pinned->window = NULL;
    return leave(library, result);
}

static char *behind_window(gdr_mh_t pin, const void *mapped, size_t size)
{
    const pinning *pinned = pinning_of(pin);
    size_t offset = (uintptr_t)mapped - (uintptr_t)pinned->window;
    require(pinned->window && offset < pinned->size && size <= pinned->size - offset,
            "a GDRCopy copy is outside its mapping");
    char *bytes = standin_backing(pinned->address + offset, size);
    require(bytes, "a GDRCopy copy touches freed memory");
    return bytes;
}

int gdr_copy_to_mapping(gdr_mh_t pin, void *to, const void *from, size_t size)
{
    memcpy(behind_window(pin, to, size), from, size);
    return (int)standin_note_call(__func__);
}

int gdr_copy_from_mapping(gdr_mh_t pin, void *to, const void *from, size_t size)
{
    memcpy(to, behind_window(pin, from, size), size);
    return (int)standin_note_call(__func__);
}
