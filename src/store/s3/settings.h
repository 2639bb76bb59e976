/* What the options, the environment and the AWS files say, in that order. */
#ifndef OL_STORE_S3_SETTINGS_H
#define OL_STORE_S3_SETTINGS_H

#include "base/text.h"

/* Owns its strings, and never changes once loaded. */
typedef struct ol_settings {
    char *endpoint; /* scheme, host and any path, with no trailing slash; NULL for Amazon S3 */
    char *region;   /* never NULL */
    char *ca_file;  /* trusted certificates found at run time; either may be NULL */
    char *ca_directory;
    objlane_addressing addressing;
    uint32_t max_attempts; /* 0 if nobody said */
    bool anonymous;
} ol_settings;

/* Reads files but not the network. The caller frees *settings. */
objlane_status ol_settings_load(const objlane_options *options, ol_settings **settings);
void ol_settings_free(ol_settings *settings);

/* Adds the URL of a bucket to `url`, with no trailing slash: "https://b.s3.eu-west-1.amazonaws.com"
 * or "http://127.0.0.1:9000/b". An empty `bucket` gives the service's. A default port is left out,
 * so that the authority can be signed as the Host header. */
void ol_settings_bucket_url(const ol_settings *settings, const char *bucket, const char *region,
                            ol_text *url);

#endif
