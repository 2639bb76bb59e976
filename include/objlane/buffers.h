/* ---- Buffers --------------------------------------------------------------------------------- */

typedef enum objlane_memory {
    OBJLANE_MEMORY_HOST = 0,
    OBJLANE_MEMORY_PINNED = 1,
    OBJLANE_MEMORY_DEVICE = 2
} objlane_memory;

/* Flags of a buffer. */
enum {
    OBJLANE_ZEROED = 1U << 0,   /* allocate: fill with zeros */
    OBJLANE_READ_ONLY = 1U << 1 /* gets, copies and fills into it are refused */
};

typedef struct objlane_buffer_options {
    size_t struct_size;
    uint32_t flags;
    objlane_memory memory; /* allocate: where */
    int device;            /* allocate: the CUDA ordinal */
} objlane_buffer_options;

typedef struct objlane_buffer_info {
    size_t struct_size;
    void *data;
    uint64_t size;
    objlane_memory memory;
    int device; /* -1 unless it is device memory */
    uint32_t flags;
    bool gdrcopy; /* small copies to and from it go through GDRCopy */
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
 * in the client's scopes. This waits for none of them. NULL is fine. */
OBJLANE_API void objlane_buffer_release(objlane_buffer *buffer);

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
 * except OBJLANE_ERR_INVALID, which means that its stream is capturing a graph. NULL is fine. */
OBJLANE_API objlane_status objlane_scope_end(objlane_scope *scope);
