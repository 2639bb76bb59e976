/* Public structs that start with their size, so that callers built against an older or a newer
 * header keep working. */
#ifndef OL_BASE_SIZED_H
#define OL_BASE_SIZED_H

#include "objlane.h"

/* Fills `ours` from the caller's struct, with zeros for what that lacks or for NULL. A field that
 * is reserved, or that this version does not know, must be zero. `name` is the type's. */
objlane_status ol_sized_read(void *ours, size_t our_size, const void *theirs, const char *name);

/* Refuses a struct to be filled whose size was never set. NULL passes. */
objlane_status ol_sized_check(const void *theirs, const char *name);

/* Fills the caller's checked struct as far as it reaches, keeping its struct_size. NULL passes. */
void ol_sized_write(void *theirs, const void *ours, size_t our_size);

#endif
