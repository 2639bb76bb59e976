/* The format's element types, and the bytes that a shape of them takes. */
#ifndef OL_TENSORS_DTYPE_H
#define OL_TENSORS_DTYPE_H

#include "objlane.h"

/* These are entries of one table, whose order is that of rising alignment. */
typedef struct ol_dtype {
    const char *name;
    unsigned bits;
} ol_dtype;

/* NULL for an unknown name. */
const ol_dtype *ol_dtype_find(const char *name);

/* Fails with `refusal` unless the tensor's dtype is known and its shape takes exactly its size. */
objlane_status ol_tensor_check_size(const objlane_tensor *tensor, objlane_status refusal);

#endif
