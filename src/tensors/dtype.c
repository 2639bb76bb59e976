#include "tensors/dtype.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/util.h"

static const ol_dtype dtypes[] = {
    {"BOOL", 8},        {"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"U8", 8},
    {"I8", 8},          {"F8_E5M2", 8}, {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8},
    {"F8_E5M2FNUZ", 8}, {"I16", 16},    {"U16", 16},    {"F16", 16},    {"BF16", 16},
    {"I32", 32},        {"U32", 32},    {"F32", 32},    {"C64", 64},    {"F64", 64},
    {"I64", 64},        {"U64", 64},
};

const ol_dtype *ol_dtype_find(const char *name)
{
    for (size_t i = 0; i < OL_COUNT_OF(dtypes); i++) {
        if (strcmp(dtypes[i].name, name) == 0)
            return &dtypes[i];
    }
    return NULL;
}

objlane_status ol_tensor_check_size(const objlane_tensor *tensor, objlane_status refusal)
{
    const ol_dtype *dtype = ol_dtype_find(tensor->dtype);
    if (!dtype)
        return ol_fail(refusal, "tensor \"%s\" has the unknown dtype \"%s\"", tensor->name,
                       tensor->dtype);

    uint64_t bits = 1;
    for (size_t i = 0; i <= tensor->rank; i++) {
        if (__builtin_mul_overflow(bits, i < tensor->rank ? tensor->shape[i] : dtype->bits, &bits))
            return ol_fail(refusal, "the size of tensor \"%s\" overflows", tensor->name);
    }
    if (bits % 8 != 0)
        return ol_fail(refusal, "tensor \"%s\" does not fill a whole number of bytes",
                       tensor->name);
    if (bits / 8 != tensor->size)
        return ol_fail(refusal,
                       "tensor \"%s\" has %" PRIu64 " bytes, but its dtype and shape take %" PRIu64,
                       tensor->name, tensor->size, bits / 8);
    return OBJLANE_OK;
}
