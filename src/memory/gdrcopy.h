/* GDRCopy: device memory mapped for the CPU, which beats a copy engine on small copies. */
#ifndef OL_MEMORY_GDRCOPY_H
#define OL_MEMORY_GDRCOPY_H

#include "objlane.h"

/* The largest copies that it is used for. Reads across the bus are far slower than writes. */
enum {
    OL_GDR_MOST_TO_DEVICE = 64 << 10,
    OL_GDR_MOST_FROM_DEVICE = 2 << 10
};

typedef struct ol_gdr_window ol_gdr_window;

/* Opens the library, which the whole process shares, and describes it, or fails with why not.
 * ol_gdr_close() follows each success, once that user's windows are unmapped. */
objlane_status ol_gdr_open(char *description, size_t capacity);
objlane_status ol_gdr_close(void);

/* Maps device memory of any alignment, with its GPU's context current. */
objlane_status ol_gdr_map(void *memory, uint64_t size, ol_gdr_window **window);

/* The window is gone even after a failure. NULL is fine. */
objlane_status ol_gdr_unmap(ol_gdr_window *window);

/* The device side lies in the window. Neither is ordered with any stream. */
objlane_status ol_gdr_write(const ol_gdr_window *window, void *to, const void *from, size_t length);
objlane_status ol_gdr_read(const ol_gdr_window *window, void *to, const void *from, size_t length);

#endif
