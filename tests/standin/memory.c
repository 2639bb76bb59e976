/* The stand-in driver's memory. A device address lies in an inaccessible mapping, and its bytes at
 * the same offset in a second one. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "driver.h"

#define GRANULE (2 * OL_MIB)
#define DEVICE_BYTES (16 * OL_GIB)
#define JUNK_BYTES (8 * OL_MIB) /* new memory is not zero, but large blocks stay cheap */

typedef enum memory_kind {
    PLAIN,
    POOLED,
    MANAGED,
    RESERVED,
    MAPPED, /* inside a reserved range */
    PINNED,
    REGISTERED
} memory_kind;

typedef struct allocation {
    ol_link link;
    memory_kind kind;
    int device;
    char *address;
    char *backing;
    size_t size;
    char *region; /* the mapping that holds both, or NULL */
    size_t region_size;
    unsigned long long id;
} allocation;

static ol_link allocations = {&allocations, &allocations};
static unsigned long long last_id;

static allocation *find(const void *address, bool reserved)
{
    OL_LIST_EACH (link, &allocations) {
        allocation *each = OL_CONTAINER_OF(link, allocation, link);
        if ((each->kind == RESERVED) == reserved &&
            (uintptr_t)address - (uintptr_t)each->address < each->size)
            return each;
    }
    return NULL;
}

static uint64_t bytes_of_kinds(memory_kind first, memory_kind last, int device)
{
    uint64_t total = 0;
    OL_LIST_EACH (link, &allocations) {
        const allocation *each = OL_CONTAINER_OF(link, allocation, link);
        if (each->kind >= first && each->kind <= last && (device < 0 || each->device == device))
            total += each->size;
    }
    return total;
}

uint64_t standin_pinned_bytes(void)
{
    (void)enter(__func__, NEEDS_DRIVER);
    uint64_t total = bytes_of_kinds(PINNED, REGISTERED, -1);
    (void)leave(CUDA_SUCCESS);
    return total;
}

bool is_known_memory(const void *address)
{
    return find(address, false) || find(address, true);
}

bool is_device_memory(const void *address)
{
    const allocation *found = find(address, false);
    return found && found->kind < PINNED;
}

char *reach(const void *address, size_t size)
{
    const allocation *first = find(address, false);
    const allocation *last = first;
    while (last && (uintptr_t)address + size > (uintptr_t)last->address + last->size)
        last = last->kind == MAPPED ? find(last->address + last->size, false) : NULL;
    return last ? first->backing + ((const char *)address - first->address) : NULL;
}

void *standin_backing(uint64_t address, size_t size)
{
    char *backing = NULL;
    (void)enter(__func__, NEEDS_DRIVER);
    OL_LIST_EACH (link, &allocations) {
        const allocation *each = OL_CONTAINER_OF(link, allocation, link);
        uint64_t start = (uintptr_t)each->address;
        if (each->kind == PLAIN && address >= start &&
            address + size <= start + ol_round_up(each->size, GRANULE))
            backing = each->backing + (address - start);
    }
    (void)leave(CUDA_SUCCESS);
    return backing;
}

static allocation *add(allocation model)
{
    allocation *made = malloc(sizeof *made);
    if (!made)
        standin_abort("out of memory");
    *made = model;
    made->id = ++last_id;
    ol_list_append(&allocations, &made->link);
    standin_count_objects(1);
    return made;
}

static CUresult allocate(memory_kind kind, size_t size, CUdeviceptr *address)
{
    int device = current_context() ? current_context()->device : 0;
    if (size == 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (size > DEVICE_BYTES - (kind <= POOLED ? bytes_of_kinds(PLAIN, POOLED, device) : 0))
        return CUDA_ERROR_OUT_OF_MEMORY;
    size_t padded = ol_round_up(size, GRANULE);
    size_t region_size = 2 * padded + 2 * GRANULE;
    char *region =
        mmap(NULL, region_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (region == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    char *start = region + -(uintptr_t)region % GRANULE;
    char *backing = kind == MANAGED || kind == PINNED ? start : start + padded + GRANULE;
    if (mprotect(backing, padded, PROT_READ | PROT_WRITE) != 0)
        standin_abort("cannot map memory");
    memset(backing, 0xA5, ol_min(size, JUNK_BYTES));
    add((allocation){{0}, kind, device, start, backing, size, region, region_size, 0});
    *address = ol_cuda_address(start);
    return CUDA_SUCCESS;
}

static CUresult release(const void *address, memory_kind first, memory_kind last)
{
    allocation *found = find(address, first == RESERVED);
    if (!found || found->address != address || found->kind < first || found->kind > last)
        return CUDA_ERROR_INVALID_VALUE;
    if (found->region)
        munmap(found->region, found->region_size);
    ol_list_remove(&found->link);
    standin_count_objects(-1);
    free(found);
    return CUDA_SUCCESS;
}

void free_allocation(void *address)
{
    if (release(address, PLAIN, POOLED) != CUDA_SUCCESS)
        standin_abort("device memory is freed twice");
}

static CUresult call_allocate(const char *symbol, memory_kind kind, size_t size,
                              CUdeviceptr *address)
{
    CUresult result = enter(symbol, NEEDS_CONTEXT | UPSETS_CAPTURE);
    return leave(result == CUDA_SUCCESS ? allocate(kind, size, address) : result);
}

static CUresult call_release(const char *symbol, const void *caller, const void *address,
                             memory_kind first, memory_kind last)
{
    CUresult result = enter(symbol, NEEDS_CONTEXT | UPSETS_CAPTURE);
    if (result == CUDA_SUCCESS)
        wait_for_device(caller);
    return leave(result == CUDA_SUCCESS ? release(address, first, last) : result);
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
    return call_allocate(__func__, PLAIN, size, address);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
    (void)stream;
    return call_allocate(__func__, POOLED, size, address);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags)
{
    (void)flags;
    return call_allocate(__func__, MANAGED, size, address);
}

CUresult cuMemHostAlloc(void **memory, size_t size, unsigned flags)
{
    (void)flags;
    CUdeviceptr address = 0;
    CUresult result = call_allocate(__func__, PINNED, size, &address);
    *memory = ol_cuda_pointer(address);
    return result;
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    return call_release(__func__, CALLER, ol_cuda_pointer(address), PLAIN, MANAGED);
}

CUresult cuMemFreeHost(void *memory)
{
    return call_release(__func__, CALLER, memory, PINNED, PINNED);
}

CUresult cuMemHostRegister_v2(void *memory, size_t size, unsigned flags)
{
    (void)flags;
    CUresult result = enter(__func__, NEEDS_CONTEXT | UPSETS_CAPTURE);
    if (result == CUDA_SUCCESS && (find(memory, false) || find((char *)memory + size - 1, false)))
        result = CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    if (result == CUDA_SUCCESS)
        add((allocation){.kind = REGISTERED, .address = memory, .backing = memory, .size = size});
    return leave(result);
}

CUresult cuMemHostUnregister(void *memory)
{
    return call_release(__func__, CALLER, memory, REGISTERED, REGISTERED);
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total)
{
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    *total = DEVICE_BYTES;
    if (result == CUDA_SUCCESS)
        *available = DEVICE_BYTES - bytes_of_kinds(PLAIN, POOLED, current_context()->device);
    return leave(result);
}

/* ---- Virtual memory ---- */

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr wish,
                             unsigned long long flags)
{
    (void)alignment, (void)wish, (void)flags;
    return call_allocate(__func__, RESERVED, size, address);
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
    (void)size;
    return call_release(__func__, CALLER, ol_cuda_pointer(address), RESERVED, RESERVED);
}

/* The handle only carries the device: the bytes belong to the reserved range. */
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    *handle = (unsigned)properties->location.id;
    CUresult result = enter(__func__, NEEDS_DRIVER);
    return leave(size % GRANULE != 0 || flags != 0 ? CUDA_ERROR_INVALID_VALUE : result);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    (void)handle;
    return leave(enter(__func__, NEEDS_DRIVER));
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    CUresult result = enter(__func__, NEEDS_DRIVER);
    char *start = ol_cuda_pointer(address);
    const allocation *range = find(start, true);
    if (!range || offset != 0 || flags != 0)
        return leave(CUDA_ERROR_INVALID_VALUE);
    if (result == CUDA_SUCCESS)
        add((allocation){.kind = MAPPED,
                         .device = (int)handle,
                         .address = start,
                         .backing = range->backing + (start - range->address),
                         .size = size});
    return leave(result);
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    (void)size;
    return call_release(__func__, CALLER, ol_cuda_pointer(address), MAPPED, MAPPED);
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count)
{
    (void)access, (void)count;
    CUresult result = enter(__func__, NEEDS_DRIVER);
    return leave(reach(ol_cuda_pointer(address), size) ? result : CUDA_ERROR_INVALID_VALUE);
}

/* ---- Questions about pointers ---- */

static CUresult describe(const allocation *found, CUpointer_attribute attribute, void *value,
                         CUdeviceptr address)
{
    static const allocation unknown = {.kind = RESERVED, .device = -2};
    const allocation *it = found ? found : &unknown;
    bool has_context = found && it->kind != POOLED && it->kind != MAPPED;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)value = has_context ? context_of(it->device) : NULL;
        break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value = it->kind < PINNED ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
        *(unsigned *)value *= found != NULL;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        /* As on the machines where a GPU sees registered memory at another address. */
        *(CUdeviceptr *)value = !found ? 0 : address + (it->kind == REGISTERED ? DEVICE_BYTES : 0);
        break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *(unsigned long long *)value = it->id;
        break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)value = it->kind == MANAGED;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = it->device;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr *)value = ol_cuda_address(it->address);
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)value = it->size;
        break;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        *(unsigned *)value = 0;
        break;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    CUresult result = enter(__func__, NEEDS_DRIVER);
    const allocation *found = find(ol_cuda_pointer(address), false);
    if (result == CUDA_SUCCESS)
        result = found ? describe(found, attribute, value, address) : CUDA_ERROR_INVALID_VALUE;
    return leave(result);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the driver's signature
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address)
{
    CUresult result = enter(__func__, NEEDS_DRIVER);
    for (unsigned i = 0; i < count && result == CUDA_SUCCESS; i++)
        result = describe(find(ol_cuda_pointer(address), false), attributes[i], values[i], address);
    return leave(result);
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
                               CUdeviceptr address)
{
    CUresult result = enter(__func__, NEEDS_DRIVER);
    const allocation *found = find(ol_cuda_pointer(address), false);
    if (result == CUDA_SUCCESS &&
        (!found || !value || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS))
        result = CUDA_ERROR_INVALID_VALUE;
    return leave(found && found->kind == MAPPED ? CUDA_ERROR_NOT_SUPPORTED : result);
}

CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t size,
                                       CUmemRangeHandleType type, unsigned long long flags)
{
    (void)handle, (void)address, (void)size, (void)type, (void)flags;
    CUresult result = enter(__func__, NEEDS_CONTEXT);
    return leave(result == CUDA_SUCCESS ? CUDA_ERROR_NOT_SUPPORTED : result);
}
