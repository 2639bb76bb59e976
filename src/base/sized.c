#include "base/sized.h"

#include <string.h>

#include "base/error.h"
#include "base/util.h"

/* A larger struct_size is uninitialised memory, not a future version. */
enum {
    LARGEST_STRUCT = 16384
};

static size_t size_of(const void *sized)
{
    return *(const size_t *)sized;
}

objlane_status ol_sized_check(const void *theirs, const char *name)
{
    if (theirs && (size_of(theirs) < sizeof(size_t) || size_of(theirs) > LARGEST_STRUCT))
        return ol_fail(OBJLANE_ERR_INVALID, "%s.struct_size is %zu; set it to sizeof(%s)", name,
                       size_of(theirs), name);
    return OBJLANE_OK;
}

objlane_status ol_sized_read(void *ours, size_t our_size, const void *theirs, const char *name)
{
    memset(ours, 0, our_size);
    objlane_status status = ol_sized_check(theirs, name);
    if (status != OBJLANE_OK)
        return status;
    if (theirs) {
        for (size_t at = our_size; at < size_of(theirs); at++) {
            if (((const char *)theirs)[at] != 0)
                return ol_fail(OBJLANE_ERR_UNSUPPORTED,
                               "%s sets a field that objlane " OBJLANE_VERSION " does not know",
                               name);
        }
        memcpy(ours, theirs, ol_min(our_size, size_of(theirs)));
    }
    *(size_t *)ours = our_size;
    return OBJLANE_OK;
}

void ol_sized_write(void *theirs, const void *ours, size_t our_size)
{
    if (!theirs)
        return;
    size_t their_size = size_of(theirs);
    memset(theirs, 0, their_size);
    memcpy(theirs, ours, ol_min(our_size, their_size));
    *(size_t *)theirs = their_size;
}
