/* The names of objects. */
#ifndef OL_STORE_URL_H
#define OL_STORE_URL_H

#include "objlane.h"

typedef enum ol_scheme {
    OL_SCHEME_FILE,
    OL_SCHEME_S3,
    OL_SCHEME_HTTP
} ol_scheme;

/* Owns its strings. */
typedef struct ol_url {
    ol_scheme scheme;
    char *shown;  /* for messages: without a password or a presigned query */
    char *bucket; /* S3 only; may be empty */
    char *key;    /* S3: the key, which may be empty. HTTP: the whole URL. File: the path. */
} ol_url;

/* Parts of a web or proxy URL, pointing into it. */
typedef struct ol_authority {
    const char *user; /* and password; NULL if there is none */
    size_t user_length;
    const char *host; /* an IPv6 address has its brackets */
    size_t host_length;
    size_t length; /* with any port; the path follows */
} ol_authority;

/* The URL may lack a scheme, as a proxy's can. */
ol_authority ol_authority_of(const char *url);

/* Free `url` whatever the status. */
objlane_status ol_url_parse(const char *text, ol_url *url);

/* The same for a URL that must name one object, not a bucket. */
objlane_status ol_url_parse_object(const char *text, ol_url *url);

/* Refuses to change anything behind an http(s) URL. */
objlane_status ol_url_check_writable(const ol_url *url);

void ol_url_free(ol_url *url);

#endif
