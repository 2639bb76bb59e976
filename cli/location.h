/* URLs and names, as text: nothing here touches a file. Strings returned as `char *` are the
 * caller's to free, and are NULL when memory has run out. */
#ifndef CLI_LOCATION_H
#define CLI_LOCATION_H

#include <stdbool.h>

typedef enum location_kind {
    LOCATION_S3,
    LOCATION_HTTP,
    LOCATION_PATH,
    LOCATION_STANDARD, /* "-" */
    LOCATION_FILE_URL,
    LOCATION_UNKNOWN /* some other scheme:// */
} location_kind;

location_kind location_kind_of(const char *url);

/* Whether it is S3 or HTTP. */
bool location_is_remote(const char *url);

/* Rewrites a file:// URL as a path, in place. Returns NULL, or what is wrong with the URL. */
const char *location_normalize(char *url);

/* The key within an s3:// URL; "" if there is none. */
const char *location_key(const char *url);

/* Whether it is "s3://", with no bucket. */
bool location_is_service(const char *url);

/* The last name in the URL, or "" if that cannot name a file. */
char *location_base_name(const char *url);

/* Puts a slash between the two, unless `folder` ends with one. */
char *location_join(const char *folder, const char *name);

/* The URL without its password or query, which may be secrets. */
char *location_for_display(const char *url);

/* Rewrites part of a key, in place, as a relative path with no empty or "." names. False if it
 * has a ".." in it. */
bool location_tidy_relative(char *key);

#endif
