#include "base/sized.h"

#include <string.h>

#include "base/error.h"
#include "base/util.h"

/* A larger struct_size is uninitialised memory, not a future version. */
enum {
    LARGEST_STRUCT = 16384
};

/* A later version can give a reserved field a meaning only if this one refuses it. */
#define RESERVED_IN(type)                                           \
    {                                                               \
#type, offsetof(type, reserved), sizeof((type){0}.reserved) \
    }

static const struct {
    const char *name;
    size_t offset;
    size_t size;
} RESERVED[] = {RESERVED_IN(objlane_request), RESERVED_IN(objlane_options),
                RESERVED_IN(objlane_save_options), RESERVED_IN(objlane_buffer_options),
                RESERVED_IN(objlane_cache_options)};

static bool is_zero(const void *bytes, size_t start, size_t end)
{
    while (start < end && ((const char *)bytes)[start] == 0)
        start++;
    return start >= end;
}

static objlane_status check_reserved(const void *ours, const char *name)
{
    for (size_t i = 0; i < OL_COUNT_OF(RESERVED); i++) {
        if (strcmp(name, RESERVED[i].name) != 0)
            continue;
        return is_zero(ours, RESERVED[i].offset, RESERVED[i].offset + RESERVED[i].size)
                   ? OBJLANE_OK
                   : ol_fail(OBJLANE_ERR_INVALID, "%s.reserved is not zero", name);
    }
    return OBJLANE_OK;
}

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
        if (!is_zero(theirs, our_size, size_of(theirs)))
            return ol_fail(OBJLANE_ERR_UNSUPPORTED,
                           "%s sets a field that objlane " OBJLANE_VERSION " does not know", name);
        memcpy(ours, theirs, ol_min(our_size, size_of(theirs)));
    }
    *(size_t *)ours = our_size;
    return check_reserved(ours, name);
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
