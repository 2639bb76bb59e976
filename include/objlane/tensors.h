/* ---- Tensors: safetensors files and sharded models ------------------------------------------- */

typedef struct objlane_tensors objlane_tensors;
typedef struct objlane_tensors_job objlane_tensors_job;

/* Strings here are UTF-8, in which the two bytes C0 80 stand for U+0000. */
typedef struct objlane_tensor {
    const char *name;
    const char *dtype; /* as the format spells it: "BF16", "F32", "F8_E4M3", ... */
    size_t rank;
    const uint64_t *shape;
    uint64_t size;    /* in bytes */
    const void *data; /* to save: contiguous host or device memory. Otherwise NULL. */
} objlane_tensor;

/* Where a tensor is stored, for callers who get its bytes themselves. */
typedef struct objlane_tensor_place {
    size_t file; /* from 0 up to the info's file_count */
    const char *url;
    const char *etag; /* for if_match; NULL if the server gives none */
    uint64_t offset;  /* in the file */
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
} objlane_tensors_info;

/* Reads and checks the headers of a safetensors file, of the shards that an index (*.json) names,
 * or of a folder: its index or else its *.safetensors files. Every later load reads the versions
 * seen here, with this request's customer key and OBJLANE_REQUESTER_PAYS. The caller closes
 * *tensors. */
OBJLANE_API objlane_status objlane_tensors_open(objlane_client *client, const char *url,
                                                const objlane_request *request,
                                                objlane_tensors **tensors);

/* Loads that have started go on. NULL is fine. */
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
    const objlane_request *request; /* its stream, scope, checksum and part_size apply */
    /* Targets without memory share one new buffer, each aligned to 256 bytes. The caller releases
     * *buffer, which is NULL if none was needed. */
    objlane_buffer **buffer;
    objlane_memory memory;
    int device;
} objlane_load_options;

/* Checks every target before it moves a byte. A file that is loaded whole is verified against the
 * store's checksum. If `job` is NULL this blocks; otherwise the caller frees *job, and until it has
 * ended the memory must stay valid. */
OBJLANE_API objlane_status objlane_tensors_load(const objlane_tensors *tensors,
                                                objlane_tensor_target *targets, size_t count,
                                                const objlane_load_options *options,
                                                objlane_tensors_job **job);

typedef struct objlane_save_options {
    size_t struct_size;
    const objlane_request *request; /* for each file; on_end does not apply */
    const objlane_pair *metadata;   /* for each header */
    size_t metadata_count;
    /* With 0 the URL names one file. Otherwise it names a folder, or an index (*.json) in one, and
     * a shard holds at most this many bytes of tensors, or one larger tensor. */
    uint64_t shard_size;
} objlane_save_options;

/* All or nothing: an index is written last, and no shard of the model that it replaces is touched
 * before that. `job` is as for a load, but a save is finished only by objlane_tensors_wait(). */
OBJLANE_API objlane_status objlane_tensors_save(objlane_client *client, const char *url,
                                                const objlane_tensor *tensors, size_t count,
                                                const objlane_save_options *options,
                                                objlane_tensors_job **job);

typedef struct objlane_tensors_progress {
    size_t struct_size;
    uint64_t done; /* bytes, with headers */
    uint64_t total;
    /* The rest counts the files that have ended. */
    uint64_t host_bytes;
    uint64_t staged_bytes;
    uint64_t rdma_bytes;
    size_t verified_files; /* as objlane_result.verified */
} objlane_tensors_progress;

/* As objlane_wait(), for one thread at a time. `progress`, which may be NULL, is always filled. */
OBJLANE_API objlane_status objlane_tensors_wait(objlane_tensors_job *job, int timeout_ms,
                                                objlane_tensors_progress *progress);

/* Cancels the job if it is unfinished, waits until nothing touches its memory, and frees it. The
 * shards of an unfinished save are removed. Call it before the client is closed. NULL is fine. */
OBJLANE_API void objlane_tensors_job_free(objlane_tensors_job *job);

/* The CRC of host or device memory that is ready to be read, for formats that store one beside each
 * tensor. The calling thread does the work, or waits while the GPU does. */
OBJLANE_API objlane_status objlane_checksum_memory(objlane_client *client,
                                                   objlane_checksum checksum, const void *memory,
                                                   uint64_t length, uint64_t *value);
