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
} objlane_buffer_info;

/* The memory is aligned to 256 bytes. The caller releases *buffer. */
OBJLANE_API objlane_status objlane_buffer_allocate(objlane_client *client, uint64_t size,
                                                   const objlane_buffer_options *options,
                                                   objlane_buffer **buffer);

/* Tells the client of long-lived memory, which stays the caller's. */
OBJLANE_API objlane_status objlane_buffer_register(objlane_client *client, void *data,
                                                   uint64_t size,
                                                   const objlane_buffer_options *options,
                                                   objlane_buffer **buffer);

OBJLANE_API objlane_status objlane_buffer_describe(const objlane_buffer *buffer,
                                                   objlane_buffer_info *info);

/* Operations that use the buffer keep it alive until they have ended. NULL is fine. */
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
    /* Queue the copy on this stream or scope. With neither, it is complete on return. */
    void *stream;
    objlane_scope *scope;
} objlane_copy_options;

/* Copies until either list ends. `copied` may be NULL. */
OBJLANE_API objlane_status objlane_copy(objlane_client *client, const objlane_span *destination,
                                        size_t destination_count, const objlane_span *source,
                                        size_t source_count, const objlane_copy_options *options,
                                        uint64_t *copied);

OBJLANE_API objlane_status objlane_fill(objlane_client *client, const objlane_span *destination,
                                        size_t count, uint8_t value,
                                        const objlane_copy_options *options);
