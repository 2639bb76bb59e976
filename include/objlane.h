/* objlane: move bytes between object storage and GPU memory.
 *
 * Errors    A call returns OBJLANE_OK or a reason, and objlane_last_error() then has a sentence.
 *           The library never prints, exits or aborts.
 * Structs   One that starts with struct_size may grow. Zero it and set struct_size to its sizeof,
 *           even if the call fills it. Zero means default, and a NULL pointer to options or to a
 *           request means all defaults. Those that go in arrays are fixed. Enums may gain values.
 * Strings   Arguments are copied before a call returns.
 * Handles   A call that closes, frees, releases or ends one does nothing with NULL.
 * Threads   Every call is thread-safe, but a handle must outlive the calls that use it.
 * URLs      s3://bucket/key, gs://bucket/key or az://container/key (the key is literal),
 *           hf://owner/name[@revision][/path] or http(s)://... (both read-only),
 *           file:///path, or a path. A path that looks like a mistyped URL, such as s3:/b/k, is
 *           refused. Name such a file as file:///whole/path or file://./relative/path.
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

#define OBJLANE_VERSION "0.2.0"

typedef struct objlane_client objlane_client;
typedef struct objlane_operation objlane_operation;
typedef struct objlane_upload objlane_upload;
typedef struct objlane_check objlane_check;
typedef struct objlane_buffer objlane_buffer;
typedef struct objlane_scope objlane_scope;
typedef struct objlane_tensors objlane_tensors;
typedef struct objlane_tensors_job objlane_tensors_job;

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

/* ---- RDMA settings --------------------------------------------------------------------------- */

typedef enum objlane_rdma_mode {
    OBJLANE_RDMA_AUTO = 0, /* where both ends can, else HTTP */
    OBJLANE_RDMA_OFF = 1,
    OBJLANE_RDMA_REQUIRE = 2 /* fail, changing nothing, rather than use HTTP; but see rdma.md */
} objlane_rdma_mode;

typedef enum objlane_rdma_provider {
    OBJLANE_RDMA_PROVIDER_DEFAULT = 0,
    OBJLANE_RDMA_PROVIDER_VERBS = 1,   /* libibverbs; the default */
    OBJLANE_RDMA_PROVIDER_CUOBJECT = 2 /* NVIDIA's libcuobjclient */
} objlane_rdma_provider;

typedef enum objlane_rdma_dialect {
    OBJLANE_RDMA_DIALECT_AUTO = 0,     /* the first that both ends speak: cuObject, v3, v2 */
    OBJLANE_RDMA_DIALECT_CUOBJECT = 1, /* needs an mlx5 adapter */
    OBJLANE_RDMA_DIALECT_HIPOBJ_RC_V2 = 2,
    OBJLANE_RDMA_DIALECT_HIPOBJ_RC_V3 = 3 /* needs librdmacm, and an IP address on the adapter */
} objlane_rdma_dialect;

/* The headers that carry a token of the cuObject dialect. */
typedef enum objlane_rdma_headers {
    OBJLANE_RDMA_HEADERS_DEFAULT = 0,
    OBJLANE_RDMA_HEADERS_STANDARD = 1,  /* x-amz-rdma-token; the default */
    OBJLANE_RDMA_HEADERS_VERSITYGW = 2, /* X-CuObj-RDMA-Descr */
    OBJLANE_RDMA_HEADERS_DELL = 3       /* x-rdma-info */
} objlane_rdma_headers;

/* A field left at zero is read from the environment: OBJLANE_RDMA_ and its name in capitals. */
typedef struct objlane_rdma_options {
    size_t struct_size;
    objlane_rdma_provider provider;
    objlane_rdma_dialect dialect;
    objlane_rdma_headers headers;
    uint32_t port;             /* of the adapter, from 1; default an active one */
    const char *adapter;       /* such as "mlx5_0"; default the one nearest each GPU */
    const char *gid;           /* an index or an IP address; default a routable RoCE v2 one */
    uint64_t dc_key;           /* as set on the server; default 0xffeeddcc */
    uint64_t max_request_size; /* bytes in one RDMA request; default 8 MiB */
    /* A server that ignores a token stores an empty object, so by default uploads of the cuObject
     * dialect go as parts, each confirmed before the object is replaced. Either of these allows
     * a put straight to its key. */
    const char *trusted_endpoint; /* a URL behind which every server takes RDMA puts */
    const char *scratch_key;      /* a key in each bucket to overwrite and remove as a trial */
    /* Where a server of hipobj-rc-v3 may connect from: addresses or subnets, between commas. The
     * default is the address that the request went to. */
    const char *server_addresses;
} objlane_rdma_options;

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

/* How hard reads try to show that their bytes are the ones that were stored. */
typedef enum objlane_verify {
    OBJLANE_VERIFY_DEFAULT = 0, /* the client's; for a client, OBJLANE_VERIFY or else auto */
    OBJLANE_VERIFY_AUTO = 1,    /* whole objects that have a CRC */
    /* Also by SHA-256, SHA-1 or an MD5 ETag. Any other read is OBJLANE_ERR_UNSUPPORTED. */
    OBJLANE_VERIFY_REQUIRE = 2,
    OBJLANE_VERIFY_OFF = 3
} objlane_verify;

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
    uint32_t max_attempts;    /* for each request; default 10, and more while throttled */
    uint32_t threads;         /* I/O threads; default one for each usable core, up to 16 */
    uint32_t max_connections; /* the most that concurrency grows to; default 384 */
    uint64_t staging_bytes;   /* the most memory for staging transfers; default 256 MiB */
    const char *interfaces;   /* network interfaces to spread over, such as "eth0,eth1" */
    objlane_log_fn *log;      /* with NULL nothing is logged */
    void *log_context;
    objlane_log_level log_level; /* the most detailed level to pass on */
    objlane_rdma_mode rdma;
    const objlane_rdma_options *rdma_options;
    objlane_verify verify;
    uint32_t reserved; /* zero */
} objlane_options;

/* Touches neither the network nor the GPU: both start on first use. */
OBJLANE_API objlane_status objlane_open(const objlane_options *options, objlane_client **client);

/* Cancels unfinished operations and waits until they have ended. Operations can still be waited
 * for and must still be freed; every other handle of the client ends here. In a forked child this
 * does nothing. */
OBJLANE_API void objlane_close(objlane_client *client);

/* Returns at once, and in the background does what the first large get from this URL's store to a
 * GPU would begin with: it starts threads, loads the kernels and pins memory. No request is sent.
 */
OBJLANE_API objlane_status objlane_warm_up(objlane_client *client, const char *url, int device);

typedef enum objlane_feature {
    OBJLANE_FEATURE_HOST = 0,   /* the route to and from host memory */
    OBJLANE_FEATURE_STAGED = 1, /* the route to and from a GPU through pinned slots */
    OBJLANE_FEATURE_RDMA = 2,   /* this machine's end of the RDMA route */
    OBJLANE_FEATURE_GDRCOPY = 3,
    OBJLANE_FEATURE_S3 = 4,       /* settings and credentials for s3:// URLs */
    OBJLANE_FEATURE_ENDPOINT = 5, /* a connection to the S3 endpoint, if one is set; no request */
    OBJLANE_FEATURE_KERNELS = 6   /* objlane's kernels, on the current GPU or else the first */
} objlane_feature;

typedef struct objlane_capability {
    size_t struct_size;
    bool available;
    char detail[1023]; /* what is in use, or why not and what to do about it */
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

/* How a client's transfers went, since it was opened or these were last reset. */
typedef struct objlane_stats {
    size_t struct_size;
    uint64_t bytes; /* to or from servers, whichever is more; if neither, to or from files */
    double seconds; /* in which an operation was unfinished */
    double bytes_per_second;
    /* From the first operation to the first reply that was no refusal; 0 without a server. */
    double first_byte_seconds;
    double cpu_seconds; /* of the client's own threads */
    uint64_t requests;
    uint64_t retries;
    uint64_t hedges;
    uint64_t throttles;     /* replies that asked to slow down */
    uint64_t connections;   /* the most requests that were under way at once */
    uint64_t threads;       /* as in objlane_counters */
    const char *limit_kind; /* a stable short name, such as "cpu"; the string is static */
    char limit[512];        /* a sentence that names the likely limit, and what to try */
} objlane_stats;

/* Flags of objlane_read_stats(). */
enum {
    /* Start anew once these have been read. */
    OBJLANE_STATS_RESET = 1U << 0,
    /* Count all the time from the first operation until now, and blame pauses on the caller. */
    OBJLANE_STATS_COUNT_PAUSES = 1U << 1
};

OBJLANE_API objlane_status objlane_read_stats(objlane_client *client, uint32_t flags,
                                              objlane_stats *stats);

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
    /* any call: accept the charges of a requester-pays bucket. */
    OBJLANE_REQUESTER_PAYS = 1U << 4,
    /* list: also the symbolic links in a local folder that lead nowhere. */
    OBJLANE_BROKEN_LINKS = 1U << 5,
    /* get with a check, or load: later calls read the rest, so where verification is required this
     * one may end unverified. A call without the flag must come after all these have ended. */
    OBJLANE_MORE_FOLLOWS = 1U << 6
};

/* CUDA's default stream, where NULL means no stream. It equals CU_STREAM_LEGACY. */
#define OBJLANE_DEFAULT_STREAM ((void *)0x1)

/* Options of one call. Each call uses the fields that apply to it. */
typedef struct objlane_request {
    size_t struct_size;
    uint32_t flags;
    /* put: what to store with the object; default CRC64NVME.
     * get: by default a whole object is verified against the store's checksum. NONE turns that
     * off unless it is required. Naming one also returns that checksum of the range read, which
     * must be unbroken. */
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
    /* A call that waits for a store looks at this int every 10 ms, and cancels its work once it is
     * not 0. Another thread or a signal handler may set it. Calls that start work ignore it. */
    const volatile int *interrupt;
    /* get: called once for each extent, with its index, when all of its bytes are in memory and
     * objlane is done with that memory. Extents land in any order, and one that the object's end
     * cuts short never does. Landed is not verified: only the get's status says that the bytes are
     * right. It runs under the rules of on_end. */
    void (*on_landed)(void *context, size_t extent);
    void *on_landed_context;
    /* objlane_start_get: reads nothing at or past this offset until objlane_read_until() raises it,
     * so that extents can take turns at the same memory. They must not overlap in the object. 0 is
     * no limit. */
    uint64_t read_until;
    objlane_check *check; /* get: verify the bytes together with those of this check's other gets */
    objlane_verify verify; /* get: OFF suits a caller who verifies the bytes in its own way */
    uint32_t reserved;     /* zero */
    /* For an https or hf:// URL. It goes to that URL's origin, or to the Hub, and follows no
     * redirect to another. For the Hub it takes the place of HF_TOKEN and the token file, so
     * with "" none is sent. */
    const char *bearer_token;
} objlane_request;

/* What applies to a get with this request, which may be NULL. It is never DEFAULT. */
OBJLANE_API objlane_verify objlane_verify_mode(const objlane_client *client,
                                               const objlane_request *request);

/* ---- URLs ------------------------------------------------------------------------------------ */

/* These calls work on the text alone: they need no client, and touch no file and no network. Test
 * the flags rather than the scheme, and a program will also work with stores that are added later.
 *
 * Made by the library, so it may grow. A part that the URL does not have is empty. */
typedef struct objlane_url {
    const char *text;   /* names it in any call; it may hold secrets */
    const char *shown;  /* for messages: without a user, a password or a query */
    const char *scheme; /* in lower case, such as "s3"; "file" for a path too */
    const char *bucket;
    /* What follows the bucket or the host and its "/", without a query; for a file, its path. Where
     * URLs are percent-encoded, as on the web and after file://, this and `name` are decoded. */
    const char *key;
    /* The last name in the key; empty for a folder. Check it before naming a file after it: it may
     * be "..", or hold a "/" that was encoded. */
    const char *name;
    bool is_local;     /* a file or a folder of this machine */
    bool is_read_only; /* its store can never be written to */
    bool is_listable;  /* its store has folders that objlane_list() can visit */
    bool is_folder;    /* by its form: it is a bucket, or its path ends with "/" */
    const char
        *revision; /* its branch, tag or commit, in a store that has such; see objlane_pin() */
} objlane_url;

/* OBJLANE_ERR_INVALID for an unknown scheme or a wrong form. A store's own limits, such as the
 * length of a key, are left to the calls that use the URL. The caller frees *url, here and below,
 * and it is NULL after a failure. */
OBJLANE_API objlane_status objlane_url_parse(const char *text, objlane_url **url);

/* The URL of `name` in a folder, whether or not that ends with "/". The name is literal and may
 * hold "/"; ".." is not resolved, and "" gives the folder with its "/". A query is kept, since a
 * token in it may be good for the whole folder. A path that would look like a URL becomes a file
 * URL. In Azure, a result that seems to hold a key or a SAS is refused, as it is anywhere. */
OBJLANE_API objlane_status objlane_url_join(const objlane_url *folder, const char *name,
                                            objlane_url **url);

/* The folder that holds an object or a folder, with its "/" and any query. As with dirname(3), the
 * top of a bucket, a host or the file system is its own parent, and a bare name's is "./". */
OBJLANE_API objlane_status objlane_url_parent(const objlane_url *child, objlane_url **url);

OBJLANE_API void objlane_url_free(objlane_url *url);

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
    bool is_broken_link; /* only in a listing with OBJLANE_BROKEN_LINKS; it has no size or ETag */
    /* These two come from objlane_list_uploads() only, where `modified` is the upload's start. */
    const char *upload_id;
    int64_t age_seconds; /* by the server's clock, or -1 if the server does not say */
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

/* Gives a URL for the same file or folder that stays at the present commit, so that all files read
 * through it belong together. The request's version_id, if set, is the revision to pin. A URL with
 * no revisions comes back as it is, at once. objlane_tensors_open() pins by itself. The caller
 * frees *pinned. */
OBJLANE_API objlane_status objlane_pin(objlane_client *client, const char *url,
                                       const objlane_request *request, objlane_url **pinned);

/* Removing what is absent succeeds, as it does in S3. */
OBJLANE_API objlane_status objlane_remove(objlane_client *client, const char *url,
                                          const objlane_request *request);

/* Makes a bucket or a folder. One that is already the caller's is fine. */
OBJLANE_API objlane_status objlane_make_bucket(objlane_client *client, const char *url);

/* The same four as operations, to be waited for, cancelled and freed as a get is. A list operation
 * is one page. A remove or a bucket that was cancelled may have been carried out all the same. */
OBJLANE_API objlane_status objlane_start_stat(objlane_client *client, const char *url,
                                              const objlane_request *request,
                                              objlane_operation **operation);
OBJLANE_API objlane_status objlane_start_list(objlane_client *client, const char *url,
                                              const objlane_request *request,
                                              objlane_operation **operation);
OBJLANE_API objlane_status objlane_start_remove(objlane_client *client, const char *url,
                                                const objlane_request *request,
                                                objlane_operation **operation);
OBJLANE_API objlane_status objlane_start_make_bucket(objlane_client *client, const char *url,
                                                     const objlane_request *request,
                                                     objlane_operation **operation);

/* What a stat or a list operation found, from index 0, or NULL past the last and until it has
 * ended. The object is valid until the operation is freed. A page may be empty and not the last. */
OBJLANE_API const objlane_object *objlane_operation_object(const objlane_operation *operation,
                                                           size_t index);

/* Starts the page after one that has ended, or sets *operation to NULL if there is none. Starting
 * it twice is an error. A page that failed on an unreadable file still has the objects before that,
 * and a next page. Of `request`, on_end applies. */
OBJLANE_API objlane_status objlane_start_next_page(objlane_client *client, objlane_operation *page,
                                                   const objlane_request *request,
                                                   objlane_operation **operation);

/* Visits the uploads in parts that were begun under the URL's key, as a prefix, and are neither
 * committed nor aborted. A store that has no such thing is OBJLANE_ERR_UNSUPPORTED. As an operation
 * it is one page, like a list. */
OBJLANE_API objlane_status objlane_list_uploads(objlane_client *client, const char *url,
                                                const objlane_request *request,
                                                objlane_list_fn *visit, void *context);
OBJLANE_API objlane_status objlane_start_list_uploads(objlane_client *client, const char *url,
                                                      const objlane_request *request,
                                                      objlane_operation **operation);

/* Discards one of them, given its `url` and `upload_id`. Aborting what is absent succeeds. */
OBJLANE_API objlane_status objlane_start_abort_upload(objlane_client *client, const char *url,
                                                      const char *upload_id,
                                                      const objlane_request *request,
                                                      objlane_operation **operation);

/* Flags of objlane_presign(). */
enum {
    /* Skip the stat, and trust the client's region and clock. */
    OBJLANE_PRESIGN_OFFLINE = 1U << 0
};

typedef struct objlane_presign_options {
    size_t struct_size;
    const objlane_request *request; /* a version, a customer key, requester pays and interrupt */
    uint32_t seconds;               /* default 3,600; S3 allows 7 days */
    uint32_t flags;
} objlane_presign_options;

/* Made by the library, so it may grow. */
typedef struct objlane_presigned {
    const char *url; /* a secret: whoever has it can read the object */
    int64_t expires; /* seconds since 1970, earlier if the credentials end first; 0 for never */
} objlane_presigned;

/* Makes an http(s) URL that gets one object with no credentials. A stat first finds the bucket's
 * region. If that fails, or the credentials may end before the URL, a warning is logged. A store
 * that signs nothing is OBJLANE_ERR_UNSUPPORTED. The caller frees *presigned. */
OBJLANE_API objlane_status objlane_presign(objlane_client *client, const char *url,
                                           const objlane_presign_options *options,
                                           objlane_presigned **presigned);
OBJLANE_API void objlane_presigned_free(objlane_presigned *presigned);

typedef enum objlane_outcome {
    OBJLANE_OUTCOME_WORKS = 0,
    OBJLANE_OUTCOME_ABSENT = 1, /* the store does not offer it, and objlane does without */
    OBJLANE_OUTCOME_FAILED = 2
} objlane_outcome;

/* Made by the library, so it may grow. It holds no secret. */
typedef struct objlane_finding {
    const char *check; /* a stable short name, such as "ranges" */
    objlane_outcome outcome;
    const char *detail;
    double seconds;
} objlane_finding;

/* Runs on the caller's thread. `finding` is valid until it returns. */
typedef void objlane_finding_fn(void *context, const objlane_finding *finding);

/* Tries what objlane asks of a store, and reports each check. It writes about 11 MiB into a new
 * folder with a random name under the URL, and removes that, also when it is interrupted. Where the
 * store is read-only, it reads the URL's object or one under it. A failed check is a finding, and
 * not this call's status. Of `request`, the storage class, the encryption without a customer key,
 * requester pays and interrupt apply. */
OBJLANE_API objlane_status objlane_exercise(objlane_client *client, const char *url,
                                            const objlane_request *request,
                                            objlane_finding_fn *report, void *context);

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

/* Has a store's server copy one version of an object, all or nothing, so that no byte comes here.
 * `source_request` is as for a stat. `request` is as for a put, but the source's content type and
 * metadata stand in for those that it lacks. The result is `verified` if the store has the same CRC
 * for both. OBJLANE_ERR_UNSUPPORTED, from this call or the wait, means that the store or its server
 * does not make this copy: get the bytes and put them instead. The caller frees *operation. */
OBJLANE_API objlane_status objlane_start_server_copy(objlane_client *client, const char *source,
                                                     const char *destination,
                                                     const objlane_request *source_request,
                                                     const objlane_request *request,
                                                     objlane_operation **operation);

/* `count` pieces of `length` bytes, which follow each other in the object and begin `stride` bytes
 * apart in memory, as the blocks of a paged cache's layers do. */
typedef struct objlane_strided_extent {
    uint64_t offset;
    uint64_t length;
    void *memory;
    uint64_t stride; /* at least `length`, if there are two pieces or more */
    uint64_t count;
} objlane_strided_extent;

#define OBJLANE_MOST_PIECES 4194304 /* of one transfer's strided extents */

/* The same again, as if each piece were an extent. on_landed and messages number them in turn. */
OBJLANE_API objlane_status objlane_start_get_strided(objlane_client *client, const char *url,
                                                     const objlane_strided_extent *extents,
                                                     size_t count, const objlane_request *request,
                                                     objlane_operation **operation);
OBJLANE_API objlane_status objlane_start_put_strided(objlane_client *client, const char *url,
                                                     const objlane_strided_extent *extents,
                                                     size_t count, const objlane_request *request,
                                                     objlane_operation **operation);

/* A timeout_ms that never runs out. With 0, a wait only looks. */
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

/* Raises a get's read_until; a lower offset changes nothing. The get does not end by itself while
 * it is held back. */
OBJLANE_API void objlane_read_until(objlane_operation *operation, uint64_t offset);

/* Asks the operation to end soon. A put that is already being committed may still succeed. */
OBJLANE_API void objlane_cancel(objlane_operation *operation);

/* Cancels the operation if it is unfinished, waits until it has ended, and frees it. */
OBJLANE_API void objlane_operation_free(objlane_operation *operation);

/* ---- Uploads: a put whose bytes are not all in memory at once -------------------------------- */

#define OBJLANE_MIN_APPEND (UINT64_C(5) << 20)

/* For a caller who could do either: whether `size` bytes go by RDMA in a put, and would not in an
 * upload. Without an adapter it sends nothing, and it changes no object but the RDMA scratch key.
 * Where RDMA is required, it fails if neither way would do. */
OBJLANE_API objlane_status objlane_prefers_put(objlane_client *client, const char *url,
                                               uint64_t size, const objlane_request *request,
                                               bool *prefers_put);

/* Nothing shows at the URL until the commit. `expected_size` guides the part size; 0 is unknown.
 * The caller frees *upload. */
OBJLANE_API objlane_status objlane_upload_begin(objlane_client *client, const char *url,
                                                uint64_t expected_size,
                                                const objlane_request *request,
                                                objlane_upload **upload);

/* Starts sending the object's next bytes: the extents' offsets go on where the last append ended.
 * Appends run side by side. Each but the last holds at least OBJLANE_MIN_APPEND bytes, and S3
 * takes at most 10,000. An upload with a `part_size` has equal parts, which may span appends and
 * then fail a later append or the commit. Of `request`, the stream, the scope and on_end apply. */
OBJLANE_API objlane_status objlane_upload_append(objlane_upload *upload,
                                                 const objlane_extent *extents, size_t count,
                                                 const objlane_request *request,
                                                 objlane_operation **operation);

/* Starts an append whose bytes are a range of the object at `url`, and need no memory of the
 * caller's. It is a get with this request, which has no check, and it stays within the expected
 * size. It works from a server, without RDMA, into a file of 32 MiB or more in tmpfs for which no
 * checksum was named. Otherwise it is OBJLANE_ERR_UNSUPPORTED and leaves the upload as it was. */
OBJLANE_API objlane_status objlane_upload_fetch(objlane_upload *upload, const char *url,
                                                uint64_t offset, uint64_t length,
                                                const objlane_request *request,
                                                objlane_operation **operation);

/* Waits for the appends and, if all of them succeeded, makes the object appear. */
OBJLANE_API objlane_status objlane_upload_commit(objlane_upload *upload, objlane_result *result);

/* Unless the upload was committed, cancels its appends and discards what was sent. */
OBJLANE_API void objlane_upload_free(objlane_upload *upload);

/* ---- Checksums ------------------------------------------------------------------------------- */

/* The CRC of host or device memory that is ready to be read, for formats that store one beside each
 * tensor. The calling thread does the work, or waits while the GPU does. */
OBJLANE_API objlane_status objlane_checksum_memory(objlane_client *client,
                                                   objlane_checksum checksum, const void *memory,
                                                   uint64_t length, uint64_t *value);

/* The checksum of two byte strings joined, from the checksum of each. That of no bytes is 0. */
OBJLANE_API uint64_t objlane_checksum_join(objlane_checksum checksum, uint64_t first,
                                           uint64_t second, uint64_t second_length);

/* A check verifies one version of an object that is read in several gets, in any order and at the
 * same time. The get that completes the object gives the verdict: it fails with
 * OBJLANE_ERR_CORRUPT, or its result is `verified`, on behalf of all. The check then starts anew.
 * The caller frees *check, which may be done while its gets run. */
OBJLANE_API objlane_status objlane_check_create(objlane_client *client, objlane_check **check);
OBJLANE_API void objlane_check_free(objlane_check *check);

/* How many bytes that its gets have read await a verdict. It is 0 if none can ever come. */
OBJLANE_API uint64_t objlane_check_pending(const objlane_check *check);

/* These carry the checksums of those bytes to a process that runs the same version of objlane,
 * where the next get, even of no bytes, takes them into account. No get of the check may be
 * running. *bytes is valid until the check is next used. */
OBJLANE_API objlane_status objlane_check_export(const objlane_check *check, const void **bytes,
                                                size_t *size);
OBJLANE_API objlane_status objlane_check_import(objlane_check *check, const void *bytes,
                                                size_t size);

/* ---- Buffers --------------------------------------------------------------------------------- */

typedef enum objlane_memory_kind {
    OBJLANE_MEMORY_HOST = 0,
    OBJLANE_MEMORY_PINNED = 1,
    OBJLANE_MEMORY_DEVICE = 2
} objlane_memory_kind;

/* Flags of a buffer. */
enum {
    OBJLANE_BUFFER_ZEROED = 1U << 0,   /* allocate: fill with zeros */
    OBJLANE_BUFFER_READ_ONLY = 1U << 1 /* gets, copies and fills into it are refused */
};

typedef struct objlane_buffer_options {
    size_t struct_size;
    uint32_t flags;
    objlane_memory_kind memory_kind; /* allocate: where */
    int device;                      /* allocate: the CUDA ordinal */
    uint32_t reserved;               /* zero */
} objlane_buffer_options;

typedef struct objlane_buffer_info {
    size_t struct_size;
    uint32_t flags;
    objlane_memory_kind memory_kind;
    int device;   /* -1 unless it is device memory */
    bool gdrcopy; /* small copies to and from it go through GDRCopy */
    void *data;
    uint64_t size;
} objlane_buffer_info;

/* The memory is aligned to 256 bytes. The caller releases *buffer. */
OBJLANE_API objlane_status objlane_buffer_allocate(objlane_client *client, uint64_t size,
                                                   const objlane_buffer_options *options,
                                                   objlane_buffer **buffer);

/* Tells the client of long-lived memory, which stays the caller's and overlaps no other buffer. */
OBJLANE_API objlane_status objlane_buffer_register(objlane_client *client, void *data,
                                                   uint64_t size,
                                                   const objlane_buffer_options *options,
                                                   objlane_buffer **buffer);

OBJLANE_API objlane_status objlane_buffer_describe(const objlane_buffer *buffer,
                                                   objlane_buffer_info *info);

/* The memory is freed after the operations and copies that use it, and after the work queued so far
 * in the client's scopes. This waits for none of them. */
OBJLANE_API void objlane_buffer_release(objlane_buffer *buffer);

/* ---- Copies ---------------------------------------------------------------------------------- */

/* A piece of host or device memory. */
typedef struct objlane_span {
    void *memory;
    uint64_t length;
} objlane_span;

typedef struct objlane_copy_options {
    size_t struct_size;
    uint64_t destination_offset; /* bytes of each list to skip */
    uint64_t source_offset;
    /* Queue the work on this stream or scope. With neither, the memory must be ready when the call
     * is made, and the work is complete on return. */
    void *stream;
    objlane_scope *scope;
} objlane_copy_options;

/* Copies between any kinds of memory until either list ends, skipping empty spans. The bytes
 * written must not overlap each other or those read. On a stream, pageable host memory is finished
 * with on return: a source is read at once, and for a destination the call waits. `copied` may be
 * NULL. */
OBJLANE_API objlane_status objlane_copy(objlane_client *client, const objlane_span *destination,
                                        size_t destination_count, const objlane_span *source,
                                        size_t source_count, const objlane_copy_options *options,
                                        uint64_t *copied);

/* Sets every byte of the spans, from destination_offset on. It is ordered as a copy is. */
OBJLANE_API objlane_status objlane_fill(objlane_client *client, const objlane_span *destination,
                                        size_t count, uint8_t value,
                                        const objlane_copy_options *options);

/* ---- Scopes: memory and transfers in the order of a CUDA stream ------------------------------ */

/* The device of the stream, or with no stream that of the thread's current context, or else 0. */
#define OBJLANE_CURRENT_DEVICE (-1)

/* Begins a scope on the caller's stream, which must outlive it, or with NULL on a stream that the
 * client owns. The caller ends *scope. */
OBJLANE_API objlane_status objlane_scope_begin(objlane_client *client, int device, void *stream,
                                               objlane_scope **scope);

/* The CUstream or cudaStream_t, for kernels and vendor libraries. */
OBJLANE_API void *objlane_scope_stream(const objlane_scope *scope);

/* Device memory for the scope's work: zeroed in stream order, aligned to 256 bytes, and alive until
 * the scope has ended and its work has finished. */
OBJLANE_API objlane_status objlane_scope_scratch(objlane_scope *scope, uint64_t size,
                                                 void **memory);

/* Scratch that holds a copy of host bytes, which the caller may free at once. */
OBJLANE_API objlane_status objlane_scope_upload(objlane_scope *scope, const void *bytes,
                                                uint64_t size, void **memory);

/* A device array, zeroed in stream order, that outlives the scope. The caller releases *buffer.
 * `memory`, which may be NULL, gets its address. */
OBJLANE_API objlane_status objlane_scope_output(objlane_scope *scope, const uint64_t *shape,
                                                size_t rank, uint64_t element_size,
                                                objlane_buffer **buffer, void **memory);

typedef void objlane_release_fn(void *thing);

/* Calls `release` once, when the scope has ended and its work has finished, last retained first. It
 * runs in objlane_scope_end(), in objlane_close() or on a thread of objlane's, never on one of the
 * driver's, so it may call CUDA and release buffers. If this call fails, it never runs. */
OBJLANE_API objlane_status objlane_scope_retain(objlane_scope *scope, objlane_release_fn *release,
                                                void *thing);

/* Both functions run with the device's context current. `create` may ask for other resources. */
typedef objlane_status objlane_create_fn(void *context, objlane_scope *scope, void **resource);

/* Gives the client's resource of this name on the scope's device, such as a cuBLAS handle. It is
 * made on first use, shared by all scopes, and destroyed at close, last made first. `destroy` may
 * be NULL. */
OBJLANE_API objlane_status objlane_scope_resource(objlane_scope *scope, const char *key,
                                                  objlane_create_fn *create,
                                                  objlane_release_fn *destroy, void *context,
                                                  void **resource);

/* Waits for the work queued on the scope's stream. Gets and puts are joined by objlane_wait(). */
OBJLANE_API objlane_status objlane_scope_synchronize(objlane_scope *scope);

/* Does not wait: queued work and started operations go on. The scope has ended even after an error,
 * except OBJLANE_ERR_INVALID, which means that its stream is capturing a graph. */
OBJLANE_API objlane_status objlane_scope_end(objlane_scope *scope);

/* ---- Tensors: safetensors files and sharded models ------------------------------------------- */

/* Strings here are UTF-8, in which the two bytes C0 80 stand for U+0000. */
typedef struct objlane_tensor {
    const char *name;
    const char *dtype; /* as the format spells it: "BF16", "F32", "F8_E4M3", ... */
    size_t rank;
    const uint64_t *shape;
    uint64_t size;    /* in bytes */
    const void *data; /* to save: contiguous host or device memory. Otherwise NULL. */
} objlane_tensor;

/* One of a model's files. A packed one stands for its original, which is the safetensors file that
 * it holds; a plain one is its own original. */
typedef struct objlane_tensors_file {
    const char *url;
    const char *etag;     /* NULL if the server gives none */
    uint64_t size;        /* of the original */
    uint64_t header_size; /* of all that comes before the original's tensors */
    uint64_t stored_size;
    bool is_packed;
} objlane_tensors_file;

/* Where a tensor is stored, for objlane_tensors_read(). The bytes of a plain file can also be got
 * from `url`. For a packed one, that is a URL which every call refuses. */
typedef struct objlane_tensor_place {
    size_t file; /* from 0 up to the info's file_count */
    const char *url;
    const char *etag; /* for if_match; NULL if the server gives none */
    uint64_t offset;  /* in the original */
} objlane_tensor_place;

/* Made by the library, so it may grow. */
typedef struct objlane_tensors_info {
    const objlane_tensor *tensors; /* as they are stored: file by file, and by offset */
    size_t count;
    uint64_t bytes; /* of all the tensors */
    size_t file_count;
    const objlane_pair *metadata; /* where shards differ, the first one's value */
    size_t metadata_count;
    const objlane_tensor_place *places; /* one for each of `tensors` */
    const objlane_tensors_file *files;  /* file_count of them */
    uint64_t stored_bytes;              /* of all the files */
} objlane_tensors_info;

/* Reads and checks the headers of a safetensors file, of the shards that an index (*.json) names,
 * or of a folder: its index or else its *.safetensors files. Any of them may be packed, and
 * X.safetensors.olpack stands for an absent X.safetensors. Every later load reads the versions seen
 * here, with this request's customer key, `verify` and OBJLANE_REQUESTER_PAYS. The caller closes
 * *tensors. */
OBJLANE_API objlane_status objlane_tensors_open(objlane_client *client, const char *url,
                                                const objlane_request *request,
                                                objlane_tensors **tensors);

/* Loads that have started go on. */
OBJLANE_API void objlane_tensors_close(objlane_tensors *tensors);

/* What these two give is valid until the close. */
OBJLANE_API const objlane_tensors_info *objlane_tensors_describe(const objlane_tensors *tensors);
OBJLANE_API objlane_status objlane_tensors_find(const objlane_tensors *tensors, const char *name,
                                                const objlane_tensor **tensor);

/* The indices of one dimension from `start` up to, but without, `stop`. */
typedef struct objlane_slice {
    uint64_t start;
    uint64_t stop;
} objlane_slice;

/* A tensor or a slice of one, and the memory where it lands, contiguous and in row-major order. */
typedef struct objlane_tensor_target {
    const char *name;            /* NULL in targets[i] means the info's tensors[i] */
    const objlane_slice *slices; /* of the leading dimensions; the others are whole */
    size_t slice_count;
    void *memory;  /* host or device; NULL asks the load to allocate it, and to set these two */
    uint64_t size; /* of the memory, which must be exactly that of the tensor or slice */
} objlane_tensor_target;

typedef struct objlane_load_options {
    size_t struct_size;
    /* Its stream, scope, checksum, verify, part_size, interrupt and OBJLANE_MORE_FOLLOWS apply. */
    const objlane_request *request;
    /* Targets without memory share one new buffer, each aligned to 256 bytes. The caller releases
     * *buffer, which is NULL if none was needed. */
    objlane_buffer **buffer;
    objlane_memory_kind memory_kind; /* where that buffer is */
    int device;                      /* and its CUDA ordinal */
} objlane_load_options;

/* Checks every target before it moves a byte. A file is verified against the store's checksum by
 * the load that reads the last of its tensors, in this call or over several. A load of no targets
 * without OBJLANE_MORE_FOLLOWS gives the verdicts that are still due. If `job` is NULL this blocks;
 * otherwise the caller frees *job, and until it has ended the memory must stay valid. */
OBJLANE_API objlane_status objlane_tensors_load(const objlane_tensors *tensors,
                                                objlane_tensor_target *targets, size_t count,
                                                const objlane_load_options *options,
                                                objlane_tensors_job **job);

/* Reads extents of one of the files, by their offsets in its original. The request, `job` and
 * verification are as for a load. The memory of jobs that run together must not overlap. */
OBJLANE_API objlane_status objlane_tensors_read(const objlane_tensors *tensors, size_t file,
                                                const objlane_extent *extents, size_t count,
                                                const objlane_request *request,
                                                objlane_tensors_job **job);

/* The check of a file's loads, valid until the close, or NULL if there is no such file. Callers who
 * get tensors' bytes themselves add them to it, and end with a load of no targets. */
OBJLANE_API objlane_check *objlane_tensors_check(const objlane_tensors *tensors, size_t file);

typedef struct objlane_save_options {
    size_t struct_size;
    const objlane_request *request; /* for each file; on_end does not apply */
    const objlane_pair *metadata;   /* for each header */
    size_t metadata_count;
    /* With 0 the URL names one file. Otherwise it names a folder, or an index (*.json) in one, and
     * a shard holds at most this many bytes of tensors, or one larger tensor. */
    uint64_t shard_size;
    /* Write packed files, which are smaller and load to the same bits. ".olpack" is added to each
     * name, and a URL that has it already implies this. */
    bool packed;
    uint8_t reserved[7]; /* zero */
} objlane_save_options;

/* All or nothing: an index is written last, and no shard of the model that it replaces is touched
 * before that. `job` is as for a load, but a save is finished only by objlane_tensors_wait(). */
OBJLANE_API objlane_status objlane_tensors_save(objlane_client *client, const char *url,
                                                const objlane_tensor *tensors, size_t count,
                                                const objlane_save_options *options,
                                                objlane_tensors_job **job);

typedef struct objlane_tensors_progress {
    size_t struct_size;
    uint64_t done; /* bytes, with headers; a load counts a packed file's as they are decoded */
    uint64_t total;
    /* The rest counts the files that have ended. */
    uint64_t host_bytes;
    uint64_t staged_bytes;
    uint64_t rdma_bytes;
    size_t verified_files;   /* as objlane_result.verified */
    uint64_t verified_bytes; /* load: of the tensors in those files, earlier loads' included */
} objlane_tensors_progress;

/* As objlane_wait(), for one thread at a time. `progress`, which may be NULL, is always filled. */
OBJLANE_API objlane_status objlane_tensors_wait(objlane_tensors_job *job, int timeout_ms,
                                                objlane_tensors_progress *progress);

/* Cancels the job if it is unfinished, waits until nothing touches its memory, and frees it. The
 * shards of an unfinished save are removed. Call it before the client is closed. */
OBJLANE_API void objlane_tensors_job_free(objlane_tensors_job *job);

/* ---- Packing stored files -------------------------------------------------------------------- */

typedef struct objlane_pack_options {
    size_t struct_size;
    const objlane_request *request;        /* for the put, and with on_end */
    const objlane_request *source_request; /* as for objlane_tensors_open() */
    objlane_memory_kind memory_kind;       /* with OBJLANE_MEMORY_DEVICE, a GPU does the coding */
    int device;                            /* its CUDA ordinal */
} objlane_pack_options;

/* Stores a safetensors file in packed form, all or nothing and in bounded memory. ".olpack" is
 * added to the destination if it lacks that. One version of the source is read, and is verified
 * against the store's checksum before the commit. A plain file that would load in the new one's
 * place is OBJLANE_ERR_EXISTS, unless it is the source.
 *
 * Progress counts the original's bytes. The result is that of the put, but `verified` means that a
 * checksum covered each leg that crossed a network. The caller frees *operation. */
OBJLANE_API objlane_status objlane_start_pack(objlane_client *client, const char *source,
                                              const char *destination,
                                              const objlane_pack_options *options,
                                              objlane_operation **operation);

/* The reverse, which gives the original's bytes, verified by the packed file's own CRCs. ".olpack"
 * is taken off the destination. The plain file beside the source is not replaced, unless if_match
 * names it. */
OBJLANE_API objlane_status objlane_start_unpack(objlane_client *client, const char *source,
                                                const char *destination,
                                                const objlane_pack_options *options,
                                                objlane_operation **operation);

/* ---- Changes: what a training step did to the weights ---------------------------------------- */

/* These calls block, and the memory must be ready when they are made. The GPU that holds some
 * weights does the work on them, and threads do that on host memory. Both give the same bytes. */

/* A contiguous tensor, or a range of one. A list is in the order of `tensor` and then `offset`. */
typedef struct objlane_weights {
    void *memory;   /* host, or device and aligned to the width */
    void *previous; /* find: as many bytes, beside `memory` or in host memory, best pinned */
    uint64_t size;
    uint64_t offset; /* of the range in its tensor, in bytes */
    uint32_t tensor; /* the caller's number for it */
    uint32_t width;  /* of a value: 1, 2 or 4 bytes. Use 4 for wider ones. */
} objlane_weights;

/* Gives a checksum for each entry. That of a tensor is the sum of its ranges', modulo 2^64. */
OBJLANE_API objlane_status objlane_weights_sum(objlane_client *client,
                                               const objlane_weights *weights, size_t count,
                                               uint64_t *sums);

/* Made by the library, so it may grow. The results for a list's parts can be joined into one: the
 * indexes one after the other, and the blocks likewise. */
typedef struct objlane_changes {
    objlane_span index;        /* in host memory */
    const objlane_span *spans; /* the blocks, in pieces that lie where their weights do */
    size_t span_count;
    uint64_t changed_values;
    /* False, and the rest is empty, if the blocks would pass the limit or do not fit in memory. */
    bool is_complete;
} objlane_changes;

/* Flags of objlane_changes_find(). */
enum {
    /* Code new values rather than differences, so that the old ones are not needed to apply them.
     */
    OBJLANE_CHANGES_ABSOLUTE = 1U << 0
};

/* Codes what differs from `previous`, gives the checksums of `memory`, and copies that over
 * `previous`. With a `limit` of 0 it only does the last two. After a failure `previous` holds a
 * mix. The caller frees *changes before the client is closed. */
OBJLANE_API objlane_status objlane_changes_find(objlane_client *client,
                                                const objlane_weights *weights, size_t count,
                                                uint32_t flags, uint64_t limit, uint64_t *sums,
                                                objlane_changes **changes);
OBJLANE_API void objlane_changes_free(objlane_changes *changes);

/* Decodes the changes and touches no weights. They are OBJLANE_ERR_CORRUPT if they are malformed,
 * or do not fit a tensor that is listed. The index is in host memory, and the blocks are anywhere,
 * aligned to 4 bytes. This finds no wrong value: keep a CRC beside the changes for that. */
OBJLANE_API objlane_status objlane_changes_check(objlane_client *client, const objlane_span *index,
                                                 const objlane_span *blocks,
                                                 const objlane_weights *weights, size_t count);

/* Changes the listed tensors in place, and passes over the others. Compare their checksums with
 * those of the previous weights first. Changes that would fail the check fail here too, and may
 * leave the listed weights partly changed. */
OBJLANE_API objlane_status objlane_changes_apply(objlane_client *client, const objlane_span *index,
                                                 const objlane_span *blocks,
                                                 const objlane_weights *weights, size_t count);

/* ---- Caches: values under keys, where any trouble is a miss ---------------------------------- */

/* Each value is one object in a folder of any store, named by a digest of its key and sealed with a
 * CRC. A key is any text. What precedes its first "@", if it has one, also labels a subfolder. */
typedef struct objlane_cache objlane_cache;

typedef enum objlane_cache_verb {
    OBJLANE_CACHE_GET = 0, /* a hit has just the length of the memory, and an intact seal */
    OBJLANE_CACHE_PUT = 1,
    OBJLANE_CACHE_EXISTS = 2, /* values are optional, and only their lengths are compared */
    OBJLANE_CACHE_REMOVE = 3  /* takes no values; removing what is absent succeeds */
} objlane_cache_verb;

/* The times are for a whole batch, from its submit. Its keys that are unfinished then fail with
 * OBJLANE_ERR_TIMEOUT. If the store answered nothing in all of a lookup's time, later lookups fail
 * at once for three times as long. */
typedef struct objlane_cache_options {
    size_t struct_size;
    /* The storage class, the encryption, the part size and requester pays apply. */
    const objlane_request *request;
    uint32_t lookup_ms; /* default 3,000 */
    uint32_t get_ms;    /* default 10,000 */
    uint32_t put_ms;    /* also for removals; default 20,000 */
    uint32_t reserved;  /* zero */
} objlane_cache_options;

#define OBJLANE_MOST_KEYS 1048576 /* of one batch */

/* Sends no request. The caller closes *cache, and does so before the client. */
OBJLANE_API objlane_status objlane_cache_open(objlane_client *client, const char *url,
                                              const objlane_cache_options *options,
                                              objlane_cache **cache);

/* Ends unfinished batches as if their time were up, and waits until nothing touches their memory.
 */
OBJLANE_API void objlane_cache_close(objlane_cache *cache);

/* Queues a batch without waiting, and gives it an id. Batches run in no fixed order. The values'
 * memory and `statuses` must stay until the id is collected. Each key then has OBJLANE_OK,
 * OBJLANE_ERR_NOT_FOUND or another reason, and the others are logged. After a miss the memory holds
 * no meaningful data. */
OBJLANE_API objlane_status objlane_cache_submit(objlane_cache *cache, objlane_cache_verb verb,
                                                const char *const *keys, const objlane_span *values,
                                                size_t count, objlane_status *statuses,
                                                uint64_t *id);

/* Gives the ids of up to `room` complete batches, each once, and returns how many. It never waits.
 */
OBJLANE_API size_t objlane_cache_collect(objlane_cache *cache, uint64_t *ids, size_t room);

/* It is readable while there is a batch to collect. Poll it, but do not read or close it. */
OBJLANE_API int objlane_cache_descriptor(const objlane_cache *cache);

/* ---- RDMA tokens ----------------------------------------------------------------------------- */

typedef enum objlane_direction {
    OBJLANE_DIRECTION_GET = 0, /* the server writes the memory */
    OBJLANE_DIRECTION_PUT = 1  /* the server reads it */
} objlane_direction;

/* For callers with their own S3 client: the value of x-amz-rdma-token that opens this range, of
 * less than 4 GiB, to a server. It first waits for the stream or scope of `request`. The token is
 * a credential, and it and the memory must stay until it is released. */
OBJLANE_API objlane_status objlane_token_create(objlane_client *client, void *memory,
                                                uint64_t length, objlane_direction direction,
                                                const objlane_request *request, const char **token);

/* Revokes a token and frees it. Kernels launched from then on see what the server wrote. */
OBJLANE_API objlane_status objlane_token_release(objlane_client *client, const char *token);

#ifdef __cplusplus
}
#endif

#endif
