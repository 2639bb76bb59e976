/* A JSON object of strings: a header's metadata, or an index's weight map. */
#ifndef OL_TENSORS_PAIRS_H
#define OL_TENSORS_PAIRS_H

#include "tensors/json.h"

/* Zero is the empty map. */
typedef struct ol_pairs {
    objlane_pair *items; /* owned, with their strings; names are distinct */
    size_t count;
} ol_pairs;

/* Of a repeated key, the last value counts. `what` names the object in errors. The caller frees
 * *pairs, even after a failure. */
objlane_status ol_pairs_read(json_t *object, const char *what, ol_pairs *pairs);

void ol_pairs_free(ol_pairs *pairs);

/* Adds the pairs as a JSON object. */
void ol_pairs_write(ol_text *text, const objlane_pair *pairs, size_t count);

/* Remembers a number for a name in a jansson object, replacing an earlier one. */
objlane_status ol_names_set(json_t *names, const char *name, size_t number);
bool ol_names_get(const json_t *names, const char *name, size_t *number);

#endif
