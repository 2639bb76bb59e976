/* Holds our declarations of GDRCopy against gdrapi.h of version 2.6. It passes by compiling. */
#include <stdio.h>

#ifdef HAS_HEADER
#include <gdrapi.h>
#endif

#if defined GDR_API_VERSION && GDR_API_VERSION >= (2 << 16 | 6)
#define OL_GDR_PUBLIC_TYPES
#include "memory/gdrapi.h"

#define SAME_SIGNATURE(result, name, ...) \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), result(__VA_ARGS__)), #name);
OL_GDR_FUNCTIONS(SAME_SIGNATURE)

#define SAME_PLACE(ours, theirs) \
    _Static_assert(offsetof(ol_gdr_info, ours) == offsetof(gdr_info_v2_t, theirs), #theirs)
SAME_PLACE(address, va);
SAME_PLACE(mapped_size, mapped_size);
SAME_PLACE(page_size, page_size);
SAME_PLACE(mapping_type, mapping_type);
_Static_assert(sizeof(ol_gdr_info) == sizeof(gdr_info_v2_t), "gdr_info_v2_t");
_Static_assert(sizeof(gdr_mh_t) == sizeof(unsigned long), "gdr_mh_t");
_Static_assert(__builtin_types_compatible_p(gdr_attr_t, unsigned), "gdr_attr_t");
_Static_assert(OL_GDR_GPU_PAGE == GPU_PAGE_SIZE, "GPU_PAGE_SIZE");
_Static_assert((int)OL_GDR_ATTR_USING_DMA_BUF == GDR_ATTR_USING_DMA_BUF_MMAP, "the attribute");

int main(void)
{
    return 0;
}
#else
int main(void)
{
    puts("skipped: configure with -DOBJLANE_GDRAPI_INCLUDE=<GDRCopy 2.6's include folder>");
    return 77;
}
#endif
