/* The public structs to and from JSON. Their strings point into the JSON. */
#ifndef OL_TESTS_ARGUMENTS_H
#define OL_TESTS_ARGUMENTS_H

#include <jansson.h>

#include "objlane.h"

enum {
    METADATA_MAX = 16
};

/* NULL, 0 and false for what is absent. */
const char *text_of(const json_t *call, const char *name);
int64_t number_of(const json_t *call, const char *name);
bool flag_of(const json_t *call, const char *name);

objlane_options options_of(const json_t *call);
objlane_request request_of(const json_t *call, objlane_pair metadata[METADATA_MAX]);

/* The caller frees them. */
objlane_extent *extents_of(const json_t *call, size_t *count);

/* Each returns a new reference. */
json_t *describe_status(objlane_status status);
json_t *describe_result(objlane_status status, const objlane_result *result);
json_t *describe_object(const objlane_object *object);

#endif
