/* URLs as the names of files and folders. */
#ifndef OL_TENSORS_LOCATION_H
#define OL_TENSORS_LOCATION_H

#include "objlane.h"

bool ol_location_is_web(const char *url);

/* Whether reading it takes requests: on the web or in S3. */
bool ol_location_is_remote(const char *url);

typedef struct ol_label {
    char text[1280];
} ol_label;

/* A URL as messages show it: without a password or a presigned query. */
ol_label ol_location_label(const char *url);

bool ol_location_ends_with(const char *url, const char *suffix);

/* Whether it can only be a folder: a bucket, or anything that ends with "/". */
bool ol_location_is_folder(const char *url);

/* The URL of `name` in a folder, or beside a file. The caller frees *joined. */
objlane_status ol_location_inside(const char *folder, const char *name, char **joined);
objlane_status ol_location_beside(const char *file, const char *name, char **joined);

/* What follows the last "/". */
const char *ol_location_name(const char *url);

#endif
