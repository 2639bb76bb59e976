#include "cuobjclient_wrapper.h"

#include <objlane.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

/* The values of cudaError_t. */
enum {
    CUDA_OK = 0,
    CUDA_INVALID_VALUE = 1,
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_NO_DEVICE = 100,
    CUDA_UNKNOWN = 999
};

enum {
    SUCCESS = 0,
    FAILURE = 1
};

/* An allocation, a registration or a token, found by its address. */
typedef struct entry {
    LIST_ENTRY(entry) link;
    void *address; /* a token's is its text, which it owns */
    size_t size;
    objlane_buffer *buffer;   /* an allocation's; owned */
    const void *registration; /* a token's */
    const char *token;        /* objlane's own, until it is revoked */
} entry;

typedef LIST_HEAD(entry_list, entry) entry_list;

struct cuobj_client_ctx {
    objlane_client *client; /* borrowed */
    pthread_mutex_t lock;   /* guards the lists, and is held while access is revoked */
    entry_list registrations;
    entry_list tokens;
};

/* The memory calls have no context, so one client serves the process for as long as it runs. */
static pthread_mutex_t shared_lock = PTHREAD_MUTEX_INITIALIZER;
static objlane_client *shared_client;
static entry_list allocations;

/* NULL on failure, which objlane's calls refuse in turn. */
static objlane_client *client(void)
{
    pthread_mutex_lock(&shared_lock);
    if (!shared_client)
        (void)objlane_open(NULL, &shared_client);
    objlane_client *opened = shared_client;
    pthread_mutex_unlock(&shared_lock);
    return opened;
}

static entry *find(const entry_list *list, const void *address)
{
    entry *each = LIST_FIRST(list);
    while (each && each->address != address)
        each = LIST_NEXT(each, link);
    return each;
}

static bool add(entry_list *list, entry contents)
{
    entry *added = malloc(sizeof *added);
    if (!added)
        return false;
    *added = contents;
    LIST_INSERT_HEAD(list, added, link);
    return true;
}

static void discard(entry *ended)
{
    LIST_REMOVE(ended, link);
    free(ended);
}

/* ---- Memory ---- */

static int cuda_error_of(objlane_status status)
{
    switch (status) {
    case OBJLANE_OK:
        return CUDA_OK;
    case OBJLANE_ERR_INVALID:
    case OBJLANE_ERR_RANGE:
        return CUDA_INVALID_VALUE;
    case OBJLANE_ERR_NO_MEMORY:
        return CUDA_OUT_OF_MEMORY;
    case OBJLANE_ERR_UNSUPPORTED:
        return CUDA_NO_DEVICE;
    default:
        return CUDA_UNKNOWN;
    }
}

const char *cuobj_client_cuda_error_string(int error)
{
    switch (error) {
    case CUDA_OK:
        return "no error";
    case CUDA_INVALID_VALUE:
        return "invalid argument";
    case CUDA_OUT_OF_MEMORY:
        return "out of memory";
    case CUDA_NO_DEVICE:
        return "no usable GPU";
    default:
        return "unknown error";
    }
}

void *cuobj_client_cuda_malloc(size_t size)
{
    objlane_buffer_options options = {.struct_size = sizeof options,
                                      .memory_kind = OBJLANE_MEMORY_DEVICE};
    objlane_buffer_info info = {.struct_size = sizeof info};
    objlane_buffer *buffer = NULL;
    bool is_made = size > 0 &&
                   objlane_buffer_allocate(client(), size, &options, &buffer) == OBJLANE_OK &&
                   objlane_buffer_describe(buffer, &info) == OBJLANE_OK;
    pthread_mutex_lock(&shared_lock);
    is_made = is_made && add(&allocations, (entry){.address = info.data, .buffer = buffer});
    pthread_mutex_unlock(&shared_lock);
    if (is_made)
        return info.data;
    objlane_buffer_release(buffer);
    return NULL;
}

int cuobj_client_cuda_free(void *memory)
{
    pthread_mutex_lock(&shared_lock);
    entry *allocation = find(&allocations, memory);
    objlane_buffer *buffer = allocation ? allocation->buffer : NULL;
    if (allocation)
        discard(allocation);
    pthread_mutex_unlock(&shared_lock);
    objlane_buffer_release(buffer);
    return buffer || !memory ? CUDA_OK : CUDA_INVALID_VALUE;
}

int cuobj_client_cuda_memset(void *memory, int value, size_t size)
{
    return cuda_error_of(
        objlane_fill(client(), &(objlane_span){memory, size}, 1, (uint8_t)value, NULL));
}

static int copy(void *destination, const void *source, size_t size)
{
    return cuda_error_of(objlane_copy(client(), &(objlane_span){destination, size}, 1,
                                      &(objlane_span){(void *)source, size}, 1, NULL, NULL));
}

int cuobj_client_cuda_memcpy_h2d(void *device, const void *host, size_t size)
{
    return copy(device, host, size);
}

int cuobj_client_cuda_memcpy_d2h(void *host, const void *device, size_t size)
{
    return copy(host, device, size);
}

uint64_t cuobj_client_ptr_to_u64(void *pointer)
{
    return (uintptr_t)pointer;
}

/* ---- Registrations and tokens ---- */

cuobj_client_ctx_t *cuobj_client_create(void)
{
    objlane_client *shared = client();
    cuobj_client_ctx_t *ctx = shared ? calloc(1, sizeof *ctx) : NULL;
    if (ctx) {
        ctx->client = shared;
        pthread_mutex_init(&ctx->lock, NULL);
    }
    return ctx;
}

static bool revoke_token(const cuobj_client_ctx_t *ctx, entry *token)
{
    objlane_status status = objlane_token_release(ctx->client, token->token);
    token->token = NULL;
    return status == OBJLANE_OK;
}

static bool end_token(const cuobj_client_ctx_t *ctx, entry *token)
{
    bool is_revoked = revoke_token(ctx, token);
    free(token->address);
    discard(token);
    return is_revoked;
}

void cuobj_client_destroy(cuobj_client_ctx_t *ctx)
{
    if (!ctx)
        return;
    for (entry *each = LIST_FIRST(&ctx->tokens), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        end_token(ctx, each);
    }
    for (entry *each = LIST_FIRST(&ctx->registrations), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        free(each);
    }
    pthread_mutex_destroy(&ctx->lock);
    free(ctx);
}

int cuobj_client_register_descriptor(cuobj_client_ctx_t *ctx, void *memory, size_t size)
{
    const char *trial = NULL;
    if (!ctx ||
        objlane_token_create(ctx->client, memory, size, OBJLANE_DIRECTION_PUT, NULL, &trial) !=
            OBJLANE_OK ||
        objlane_token_release(ctx->client, trial) != OBJLANE_OK)
        return FAILURE;
    pthread_mutex_lock(&ctx->lock);
    bool is_added = !find(&ctx->registrations, memory) &&
                    add(&ctx->registrations, (entry){.address = memory, .size = size});
    pthread_mutex_unlock(&ctx->lock);
    return is_added ? SUCCESS : FAILURE;
}

/* The tokens' texts stay, for their holders to put back. */
int cuobj_client_unregister_descriptor(cuobj_client_ctx_t *ctx, void *memory)
{
    if (!ctx)
        return FAILURE;
    pthread_mutex_lock(&ctx->lock);
    entry *registration = find(&ctx->registrations, memory);
    bool is_done = registration != NULL;
    if (registration)
        discard(registration);
    for (entry *token = LIST_FIRST(&ctx->tokens); token; token = LIST_NEXT(token, link)) {
        if (token->registration == memory)
            is_done &= revoke_token(ctx, token);
    }
    pthread_mutex_unlock(&ctx->lock);
    return is_done ? SUCCESS : FAILURE;
}

static char *make_token(cuobj_client_ctx_t *ctx, char *memory, size_t size, size_t offset,
                        objlane_direction direction)
{
    const entry *registration = find(&ctx->registrations, memory);
    const char *token = NULL;
    if (!registration || offset > registration->size || size > registration->size - offset ||
        objlane_token_create(ctx->client, memory + offset, size, direction, NULL, &token) !=
            OBJLANE_OK)
        return NULL;
    char *text = strdup(token);
    if (text && add(&ctx->tokens, (entry){.address = text, .registration = memory, .token = token}))
        return text;
    (void)objlane_token_release(ctx->client, token);
    free(text);
    return NULL;
}

char *cuobj_client_get_rdma_token(cuobj_client_ctx_t *ctx, void *memory, size_t size, size_t offset,
                                  int operation)
{
    if (!ctx || (operation != CUOBJCLIENT_OP_GET && operation != CUOBJCLIENT_OP_PUT))
        return NULL;
    pthread_mutex_lock(&ctx->lock);
    char *token =
        make_token(ctx, memory, size, offset,
                   operation == CUOBJCLIENT_OP_GET ? OBJLANE_DIRECTION_GET : OBJLANE_DIRECTION_PUT);
    pthread_mutex_unlock(&ctx->lock);
    return token;
}

int cuobj_client_put_rdma_token(cuobj_client_ctx_t *ctx, char *token)
{
    if (!ctx)
        return FAILURE;
    pthread_mutex_lock(&ctx->lock);
    entry *held = find(&ctx->tokens, token);
    bool is_done = held && end_token(ctx, held);
    pthread_mutex_unlock(&ctx->lock);
    return is_done ? SUCCESS : FAILURE;
}
