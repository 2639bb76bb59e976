/* ---- RDMA ------------------------------------------------------------------------------------ */

typedef enum objlane_rdma_provider {
    OBJLANE_RDMA_PROVIDER_DEFAULT = 0,
    OBJLANE_RDMA_PROVIDER_VERBS = 1,   /* libibverbs; the default */
    OBJLANE_RDMA_PROVIDER_CUOBJECT = 2 /* NVIDIA's libcuobjclient */
} objlane_rdma_provider;

typedef enum objlane_rdma_dialect {
    OBJLANE_RDMA_DIALECT_AUTO = 0,     /* the first of these that both ends speak */
    OBJLANE_RDMA_DIALECT_CUOBJECT = 1, /* needs an mlx5 adapter */
    OBJLANE_RDMA_DIALECT_HIPOBJ_RC_V2 = 2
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
} objlane_rdma_options;

typedef enum objlane_direction {
    OBJLANE_DIRECTION_GET = 0, /* the server writes the memory */
    OBJLANE_DIRECTION_PUT = 1  /* the server reads it */
} objlane_direction;

/* For callers with their own S3 client: the value of x-amz-rdma-token that opens this range, of
 * less than 4 GiB, to a server. It first waits for the stream or scope of `request`. The token is
 * a credential, and it and the memory must stay until it is released. */
OBJLANE_API objlane_status objlane_token_get(objlane_client *client, void *memory, uint64_t length,
                                             objlane_direction direction,
                                             const objlane_request *request, const char **token);

/* Revokes a token and frees it. Kernels launched from then on see what the server wrote. NULL is
 * fine. */
OBJLANE_API objlane_status objlane_token_release(objlane_client *client, const char *token);
