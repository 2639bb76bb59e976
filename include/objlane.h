/* objlane: move bytes between object storage and GPU memory.
 *
 * Errors    A call returns OBJLANE_OK or a reason, and objlane_last_error() then has a sentence.
 *           The library never prints, exits or aborts.
 * Structs   One that starts with struct_size only ever grows. Zero it and set struct_size to its
 *           sizeof. Zero means default, and a NULL options pointer means all defaults.
 * Strings   Arguments are copied before a call returns.
 * Threads   Every call is thread-safe, but a handle must outlive the calls that use it.
 * URLs      s3://bucket/key (the key is literal), http(s)://... (public or presigned, read-only),
 *           file:///path, or a path.
 * Memory    Any host or CUDA device pointer works as it is. A CUDA stream is passed as void *.
 *
 * SPDX-License-Identifier: Apache-2.0 */
#ifndef OBJLANE_H
#define OBJLANE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OBJLANE_API __attribute__((visibility("default")))

#define OBJLANE_VERSION "0.1.0"

typedef struct objlane_client objlane_client;
typedef struct objlane_operation objlane_operation;
typedef struct objlane_upload objlane_upload;
typedef struct objlane_buffer objlane_buffer;
typedef struct objlane_scope objlane_scope;

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef enum objlane_status {
    OBJLANE_OK = 0,
    OBJLANE_PENDING = 1,          /* not an error: the wait ran out and the work goes on */
    OBJLANE_ERR_INVALID = 2,      /* a wrong argument, option or setting */
    OBJLANE_ERR_NOT_FOUND = 3,    /* no such object, bucket, file or tensor */
    OBJLANE_ERR_DENIED = 4,       /* no credentials, or the store refused them */
    OBJLANE_ERR_EXISTS = 5,       /* a create-only put found an object, or the bucket is taken */
    OBJLANE_ERR_CHANGED = 6,      /* the object was replaced meanwhile, or if_match failed */
    OBJLANE_ERR_RANGE = 7,        /* outside the object or the buffer */
    OBJLANE_ERR_CORRUPT = 8,      /* a checksum differs, or a file is malformed */
    OBJLANE_ERR_TIMEOUT = 9,      /* no progress for too long */
    OBJLANE_ERR_CANCELLED = 10,   /* by objlane_cancel() or objlane_close() */
    OBJLANE_ERR_THROTTLED = 11,   /* the store kept asking to slow down */
    OBJLANE_ERR_NETWORK = 12,     /* name, connection or TLS */
    OBJLANE_ERR_SERVER = 13,      /* the store failed, or its reply cannot be trusted */
    OBJLANE_ERR_IO = 14,          /* a local file, a full disk, or no descriptors left */
    OBJLANE_ERR_NO_MEMORY = 15,   /* host or device */
    OBJLANE_ERR_DEVICE = 16,      /* the GPU, the RDMA adapter or their drivers */
    OBJLANE_ERR_UNSUPPORTED = 17, /* this machine, build or store cannot do it */
    OBJLANE_ERR_UNCERTAIN = 18,   /* a write's reply was lost; it is stored whole or not at all */
    OBJLANE_ERR_FORKED = 19       /* the handle belongs to the parent process */
} objlane_status;

/* The sentence for the last call that failed on this thread: the object, the step and the cause.
 * Valid until this thread's next objlane call. */
OBJLANE_API const char *objlane_last_error(void);

/* A stable short name, such as "not_found". */
OBJLANE_API const char *objlane_status_name(objlane_status status);

/* The version of the loaded library, in the form of OBJLANE_VERSION. */
OBJLANE_API const char *objlane_version(void);

/* ---- Client ---------------------------------------------------------------------------------- */

typedef enum objlane_log_level {
    OBJLANE_LOG_WARNING = 0, /* fallbacks, and clean-ups that failed */
    OBJLANE_LOG_INFO = 1,    /* also retries and choices */
    OBJLANE_LOG_DEBUG = 2    /* also every request */
} objlane_log_level;

/* Runs on any thread. It must return soon and must not call objlane. */
typedef void objlane_log_fn(void *context, objlane_log_level level, const char *message);

typedef enum objlane_addressing {
    OBJLANE_ADDRESSING_AUTO = 0,
    OBJLANE_ADDRESSING_PATH = 1,
    OBJLANE_ADDRESSING_VIRTUAL = 2
} objlane_addressing;

typedef enum objlane_rdma_mode {
    OBJLANE_RDMA_AUTO = 0, /* where both ends can, else HTTP */
    OBJLANE_RDMA_OFF = 1,
    OBJLANE_RDMA_REQUIRE = 2 /* fail, changing nothing, rather than use HTTP */
} objlane_rdma_mode;

/* What is not set here comes from the AWS CLI's environment variables and files. */
typedef struct objlane_options {
    size_t struct_size;
    const char *endpoint_url;
    const char *region;
    const char *profile;
    const char *access_key_id;
    const char *secret_access_key;
    const char *session_token;
    const char *ca_bundle; /* a file of trusted certificates */
    bool anonymous;        /* sign nothing, and look for no credentials */
    objlane_addressing addressing;
    uint32_t timeout_ms;      /* without progress; default 30,000 */
    uint32_t max_attempts;    /* for each request; default 10 */
    uint32_t threads;         /* I/O threads; default from the number of cores */
    uint32_t max_connections; /* the most that concurrency grows to; default 384 */
    uint64_t staging_bytes;   /* the most pinned and buffered memory; default 256 MiB */
    const char *interfaces;   /* network interfaces to spread over, such as "eth0,eth1" */
    objlane_log_fn *log;
    void *log_context;
    objlane_log_level log_level;
    objlane_rdma_mode rdma;
    const struct objlane_rdma_options *rdma_options;
} objlane_options;

/* Touches neither the network nor the GPU: both start on first use. */
OBJLANE_API objlane_status objlane_open(const objlane_options *options, objlane_client **client);

/* Cancels unfinished operations and waits until they have ended. Operations can still be waited
 * for and must still be freed; every other handle of the client ends here. In a forked child this
 * does nothing. NULL is fine. */
OBJLANE_API void objlane_close(objlane_client *client);

typedef enum objlane_feature {
    OBJLANE_FEATURE_HOST = 0,   /* the route to and from host memory */
    OBJLANE_FEATURE_STAGED = 1, /* the route to and from a GPU through pinned slots */
    OBJLANE_FEATURE_RDMA = 2,   /* this machine's end of the RDMA route */
    OBJLANE_FEATURE_GDRCOPY = 3,
    OBJLANE_FEATURE_S3 = 4 /* settings and credentials for s3:// URLs */
} objlane_feature;

typedef struct objlane_capability {
    size_t struct_size;
    bool available;
    char detail[1024]; /* what is in use, or why not and what to do about it */
} objlane_capability;

/* Finds out whether a feature works here. It may start CUDA or fetch credentials. */
OBJLANE_API objlane_status objlane_probe(objlane_client *client, objlane_feature feature,
                                         objlane_capability *capability);

/* Totals since the client was opened. */
typedef struct objlane_counters {
    size_t struct_size;
    uint64_t requests; /* HTTP requests, retries and hedges included */
    uint64_t retries;
    uint64_t hedges;
    uint64_t host_bytes; /* moved by each route */
    uint64_t staged_bytes;
    uint64_t rdma_bytes;
    uint64_t rdma_fallbacks;
    uint64_t gdrcopy_copies; /* objlane_copy() pieces by each path */
    uint64_t cuda_copies;
    uint64_t driver_allocations; /* device and pinned allocations asked of the CUDA driver */
    uint64_t pinned_bytes;       /* held now for staging */
    uint64_t threads;            /* the most I/O threads that this client runs for HTTP */
} objlane_counters;

OBJLANE_API objlane_status objlane_read_counters(objlane_client *client,
                                                 objlane_counters *counters);

/* ---- Requests -------------------------------------------------------------------------------- */

typedef enum objlane_checksum {
    OBJLANE_CHECKSUM_DEFAULT = 0,
    OBJLANE_CHECKSUM_NONE = 1,
    OBJLANE_CHECKSUM_CRC64NVME = 2,
    OBJLANE_CHECKSUM_CRC32C = 3,
    OBJLANE_CHECKSUM_CRC32 = 4
} objlane_checksum;

typedef struct objlane_pair {
    const char *name;
    const char *value;
} objlane_pair;

/* Flags of a request. */
enum {
    /* get: stop at the object's end instead of failing; the result counts what arrived. */
    OBJLANE_ALLOW_SHORT = 1U << 0,
    /* get: the extents are room for the whole object from offset 0, which may be shorter than
     * they are but not longer. A small object is then read and verified in one request. */
    OBJLANE_WHOLE_OBJECT = 1U << 1,
    /* put: fail with OBJLANE_ERR_EXISTS rather than replace an object. */
    OBJLANE_CREATE_ONLY = 1U << 2,
    /* list: every key under the prefix, not one level. */
    OBJLANE_RECURSIVE = 1U << 3,
    OBJLANE_REQUESTER_PAYS = 1U << 4
};

/* CUDA's default stream, where NULL means no stream. It equals CU_STREAM_LEGACY. */
#define OBJLANE_DEFAULT_STREAM ((void *)0x1)

/* Options of one call. Each call uses the fields that apply to it. */
typedef struct objlane_request {
    size_t struct_size;
    uint32_t flags;
    /* put: what to store with the object; default CRC64NVME.
     * get: by default a whole object is verified against the store's checksum. NONE turns that
     * off. Naming one also returns that checksum of the range read, which must be unbroken. */
    objlane_checksum checksum;
    const char *version_id;
    const char *if_match; /* an ETag that the object must have */
    const char *content_type;
    const objlane_pair *metadata; /* names without "x-amz-meta-" */
    size_t metadata_count;
    const char *storage_class;
    const char *encryption;   /* "AES256", "aws:kms" or "aws:kms:dsse" */
    const char *kms_key_id;   /* for the last two */
    const void *customer_key; /* 32 bytes for SSE-C, needed for reading too */
    uint64_t part_size;       /* bytes in one HTTP request; by default objlane chooses */
    /* Touch the memory only after the work queued so far on this CUDA stream, or on this scope's.
     * With neither, the memory must be ready when the call is made. */
    void *stream;
    objlane_scope *scope;
    /* Called once when a started operation has ended. It runs on any thread, must return soon,
     * and must not call objlane. */
    void (*on_end)(void *context);
    void *on_end_context;
} objlane_request;

/* ---- Objects --------------------------------------------------------------------------------- */

/* Made by the library, so it may grow. A string that the store did not give is empty. */
typedef struct objlane_object {
    const char *url; /* names this object in any call */
    const char *key; /* whole, without the bucket; for a file, its path */
    bool is_prefix;  /* a folder in a listing; its key ends with "/" */
    uint64_t size;
    int64_t modified; /* seconds since 1970, or 0 */
    const char *etag; /* with its quotes; for a file, made from its inode, size and time */
    const char *storage_class;
    /* The rest comes from objlane_stat() only. */
    const char *version_id;
    const char *content_type;
    const objlane_pair *metadata;
    size_t metadata_count;
    objlane_checksum checksum; /* of the whole object, or NONE */
    uint64_t checksum_value;
} objlane_object;

/* The caller frees *object. A folder is OBJLANE_ERR_NOT_FOUND, as a prefix is in S3. */
OBJLANE_API objlane_status objlane_stat(objlane_client *client, const char *url,
                                        const objlane_request *request, objlane_object **object);
OBJLANE_API void objlane_object_free(objlane_object *object);

/* Runs on the caller's thread and may call objlane. `object` is valid until it returns. Returning
 * false ends the listing. */
typedef bool objlane_list_fn(void *context, const objlane_object *object);

/* Visits, page by page, the keys that start with the URL's key; "s3://" alone visits the buckets.
 * A path visits that folder's entries, or that one file. */
OBJLANE_API objlane_status objlane_list(objlane_client *client, const char *url,
                                        const objlane_request *request, objlane_list_fn *visit,
                                        void *context);

/* Removing what is absent succeeds, as it does in S3. */
OBJLANE_API objlane_status objlane_remove(objlane_client *client, const char *url,
                                          const objlane_request *request);

/* Makes a bucket or a folder. One that is already the caller's is fine. */
OBJLANE_API objlane_status objlane_make_bucket(objlane_client *client, const char *url);

/* ---- Transfers ------------------------------------------------------------------------------- */

/* A range of an object and the host or device memory that it goes to or comes from. */
typedef struct objlane_extent {
    uint64_t offset; /* in the object */
    uint64_t length;
    void *memory;
} objlane_extent;

typedef struct objlane_result {
    size_t struct_size;
    uint64_t bytes;      /* moved in all */
    uint64_t host_bytes; /* and by each route */
    uint64_t staged_bytes;
    uint64_t rdma_bytes;
    uint64_t object_size; /* UINT64_MAX if the server did not say */
    /* get: the bytes matched the store's checksum. put: the store confirmed ours. */
    bool verified;
    objlane_checksum checksum; /* of the bytes moved, or NONE */
    uint64_t checksum_value;
    char etag[256];
    char version_id[1032];
    char fallback[256]; /* why RDMA was tried and HTTP used, or empty */
} objlane_result;

/* Reads extents, given in any order, from one version of an object. With no bytes to read it
 * checks that the object exists. After a failure the extents hold no meaningful data. `result`
 * may be NULL, here and below. */
OBJLANE_API objlane_status objlane_get(objlane_client *client, const char *url,
                                       const objlane_extent *extents, size_t count,
                                       const objlane_request *request, objlane_result *result);

/* Writes an object, all or nothing. The extents, in any order, cover it from offset 0 with no gap
 * or overlap. A file's missing folders are made. */
OBJLANE_API objlane_status objlane_put(objlane_client *client, const char *url,
                                       const objlane_extent *extents, size_t count,
                                       const objlane_request *request, objlane_result *result);

/* The same, without waiting. The array of extents is copied, and their memory must stay valid
 * until the operation has ended. The caller frees *operation. */
OBJLANE_API objlane_status objlane_start_get(objlane_client *client, const char *url,
                                             const objlane_extent *extents, size_t count,
                                             const objlane_request *request,
                                             objlane_operation **operation);
OBJLANE_API objlane_status objlane_start_put(objlane_client *client, const char *url,
                                             const objlane_extent *extents, size_t count,
                                             const objlane_request *request,
                                             objlane_operation **operation);

#define OBJLANE_FOREVER (-1)

/* Returns the operation's own status, as often as asked, or OBJLANE_PENDING after timeout_ms. Once
 * it has ended nothing touches its memory, and kernels launched from then on see its data. */
OBJLANE_API objlane_status objlane_wait(objlane_operation *operation, int timeout_ms,
                                        objlane_result *result);

/* Returns OBJLANE_OK and the index of an operation that has ended, however it ended, or
 * OBJLANE_PENDING. NULL entries are skipped; the others belong to one client. */
OBJLANE_API objlane_status objlane_wait_any(objlane_operation *const *operations, size_t count,
                                            int timeout_ms, size_t *index);

/* Bytes moved so far and bytes to move. Either pointer may be NULL. */
OBJLANE_API void objlane_progress(const objlane_operation *operation, uint64_t *done,
                                  uint64_t *total);

/* Asks the operation to end soon. A put that is already being committed may still succeed. */
OBJLANE_API void objlane_cancel(objlane_operation *operation);

/* Cancels the operation if it is unfinished, waits until it has ended, and frees it. */
OBJLANE_API void objlane_operation_free(objlane_operation *operation);

/* The checksum of two byte strings joined, from the checksum of each. That of no bytes is 0. */
OBJLANE_API uint64_t objlane_checksum_join(objlane_checksum checksum, uint64_t first,
                                           uint64_t second, uint64_t second_length);

/* ---- Uploads: a put whose bytes are not all in memory at once -------------------------------- */

#define OBJLANE_MIN_APPEND (UINT64_C(5) << 20)

/* Nothing shows at the URL until the commit. `expected_size` guides the part size; 0 is unknown.
 * The caller frees *upload. */
OBJLANE_API objlane_status objlane_upload_begin(objlane_client *client, const char *url,
                                                uint64_t expected_size,
                                                const objlane_request *request,
                                                objlane_upload **upload);

/* Starts sending the object's next bytes: the extents' offsets go on where the last append ended.
 * Appends run side by side. Each but the last holds at least OBJLANE_MIN_APPEND bytes, and S3
 * takes at most 10,000. Of `request`, the stream, the scope and on_end apply. */
OBJLANE_API objlane_status objlane_upload_append(objlane_upload *upload,
                                                 const objlane_extent *extents, size_t count,
                                                 const objlane_request *request,
                                                 objlane_operation **operation);

/* Waits for the appends and, if all of them succeeded, makes the object appear. */
OBJLANE_API objlane_status objlane_upload_commit(objlane_upload *upload, objlane_result *result);

/* Unless the upload was committed, cancels its appends and discards what was sent. */
OBJLANE_API void objlane_upload_free(objlane_upload *upload);

#include "objlane/buffers.h"
#include "objlane/rdma.h"
#include "objlane/tensors.h"

#ifdef __cplusplus
}
#endif

#endif
