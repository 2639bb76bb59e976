/* Our own declarations of libgdrapi.so.2, from version 2.5. On request a test holds them against
 * gdrapi.h, with OL_GDR_PUBLIC_TYPES defined. */
#ifndef OL_MEMORY_GDRAPI_H
#define OL_MEMORY_GDRAPI_H

#include <stddef.h>
#include <stdint.h>

enum {
    OL_GDR_GPU_PAGE = 64 << 10,
    OL_GDR_ATTR_USING_DMA_BUF = 3
};

typedef struct ol_gdr_info {
    uint64_t address; /* of the start of the mapping, on the device */
    uint64_t mapped_size;
    uint32_t page_size;
    uint64_t cycles;
    uint32_t cycles_per_ms;
    unsigned is_mapped : 1;
    unsigned is_write_combined : 1;
    unsigned mapping_type;
} ol_gdr_info;

#ifndef OL_GDR_PUBLIC_TYPES
typedef struct gdr *gdr_t;
typedef struct {
    unsigned long value;
} gdr_mh_t;
typedef ol_gdr_info gdr_info_v2_t;
typedef unsigned gdr_attr_t;
#endif

/* X(result, name, parameters...). An int is 0 or an errno value. The plain gdr_get_info and
 * gdr_driver_get_version are left out because they do not work on the dma-buf back end. */
// clang-format off
#define OL_GDR_FUNCTIONS(X)                                                                        \
    X(gdr_t, gdr_open, void)                                                                       \
    X(int, gdr_close, gdr_t library)                                                               \
    X(void, gdr_runtime_get_version, int *major, int *minor)                                       \
    X(int, gdr_get_attribute, gdr_t library, gdr_attr_t attribute, int *value)                     \
    X(int, gdr_pin_buffer, gdr_t library, unsigned long address, size_t size, uint64_t token,      \
      uint32_t space, gdr_mh_t *pin)                                                               \
    X(int, gdr_unpin_buffer, gdr_t library, gdr_mh_t pin)                                          \
    X(int, gdr_get_info_v2, gdr_t library, gdr_mh_t pin, gdr_info_v2_t *info)                      \
    X(int, gdr_map, gdr_t library, gdr_mh_t pin, void **window, size_t size)                       \
    X(int, gdr_unmap, gdr_t library, gdr_mh_t pin, void *window, size_t size)                      \
    X(int, gdr_copy_to_mapping, gdr_mh_t pin, void *to, const void *from, size_t size)             \
    X(int, gdr_copy_from_mapping, gdr_mh_t pin, void *to, const void *from, size_t size)
// clang-format on

#endif
