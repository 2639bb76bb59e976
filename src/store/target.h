/* What one public call is aimed at: its URL and its options, checked and copied. */
#ifndef OL_STORE_TARGET_H
#define OL_STORE_TARGET_H

#include "base/client.h"
#include "http/endpoint.h"
#include "http/headers.h"
#include "store/url.h"

/* Never changes once it is bound. */
typedef struct ol_target {
    ol_url url;
    objlane_client *client; /* borrowed, like the next */
    void *state;            /* the store's, for that client */
    ol_endpoint *endpoint;  /* a reference; NULL if the store has no server */
    uint32_t flags;
    objlane_checksum checksum;
    objlane_verify verify; /* never DEFAULT */
    uint64_t part_size;
    char *version_id; /* owned, like the rest; or NULL */
    char *if_match;   /* quoted, or NULL */

    /* Set by the store. */
    ol_headers customer_key;      /* for requests that read or write the object's bytes */
    ol_headers creation_headers;  /* for the request that creates the object */
    ol_text authorization;        /* the header of a bearer token, for the endpoint alone */
    struct ol_redirect *redirect; /* a reference, or NULL */
    bool refuses_checksums;       /* its bucket has been found to */
    bool has_opaque_etags;        /* they are no MD5s, however they look */
    bool lists_whole_folders;     /* and in no order */
    void *own;                    /* such as an open file, or NULL */
} ol_target;

/* Fills in a target whose `url` is parsed and whose other fields are zero. Free the target whatever
 * the status. */
objlane_status ol_target_bind(ol_target *target, objlane_client *client,
                              const objlane_request *request);
void ol_target_free(ol_target *target);

/* Lets go of all but the target's memory, which may then be freed after the client has closed. */
void ol_target_unbind(ol_target *target);

/* Holds an ETag that the store gave, which may be empty, against `if_match`. A server may ignore
 * the condition. */
objlane_status ol_target_check_etag(const ol_target *target, const char *etag);

#endif
