/* Makes one of the library's allocations fail, through the linker's --wrap. */
#ifndef OL_TESTS_ALLOCATIONS_H
#define OL_TESTS_ALLOCATIONS_H

#include <stdbool.h>
#include <stddef.h>

/* Fails the allocation with this index, counted from now, and on request all later ones too. A
 * negative index fails none. Returns how many have failed since the last call. */
long fail_allocation(long index, bool and_later);

/* For the test's own calls of the library. */
void pause_failures(bool pause);

/* calloc() for the test's own use, which is never made to fail. */
void *reliable_calloc(size_t count, size_t size);

#endif
