/* What the fuzz targets share. */
#ifndef OL_TESTS_FUZZ_H
#define OL_TESTS_FUZZ_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Unlike assert(), it stays in optimised builds. */
static inline void require(bool condition)
{
    if (!condition)
        abort();
}

/* The input up to its first NUL, in a block of just that size. The caller frees it. */
static inline char *input_string(const uint8_t *data, size_t size)
{
    char *string = strndup((const char *)data, size);
    require(string != NULL);
    return string;
}

#endif
