/* Vendor libraries, loaded at run time so that one binary serves every machine. */
#ifndef OL_BASE_SYMBOLS_H
#define OL_BASE_SYMBOLS_H

#include "objlane.h"

typedef struct ol_symbol {
    const char *name;
    size_t offset; /* of its pointer in the table */
} ol_symbol;

/* Fills `table` with all the symbols, or with none and returns OBJLANE_ERR_UNSUPPORTED. The library
 * stays loaded for the life of the process, since vendors' threads may run in it. */
objlane_status ol_symbols_load(const char *soname, const ol_symbol *symbols, size_t count,
                               void *table);

#endif
