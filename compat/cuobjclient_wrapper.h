/* The C interface that versitygw's Go client links against, on objlane instead of NVIDIA's library.
 * Every call is thread-safe, and objlane_last_error() explains most failures.
 *
 * SPDX-License-Identifier: Apache-2.0 */
#ifndef OBJLANE_CUOBJCLIENT_WRAPPER_H
#define OBJLANE_CUOBJCLIENT_WRAPPER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CUOBJCLIENT_OP_GET 0
#define CUOBJCLIENT_OP_PUT 1

typedef struct cuobj_client_ctx cuobj_client_ctx_t;

/* Settings come from the OBJLANE_RDMA_* variables. NULL if they are wrong. */
cuobj_client_ctx_t *cuobj_client_create(void);

/* Revokes and frees the context's tokens. NULL is fine. */
void cuobj_client_destroy(cuobj_client_ctx_t *ctx);

/* Memory on the first visible GPU, or NULL. The others are complete on return, and give 0 or a
 * cudaError_t. Only memory from cuobj_client_cuda_malloc() can be freed. */
void *cuobj_client_cuda_malloc(size_t size);
int cuobj_client_cuda_free(void *memory);
int cuobj_client_cuda_memset(void *memory, int value, size_t size);
int cuobj_client_cuda_memcpy_h2d(void *device, const void *host, size_t size);
int cuobj_client_cuda_memcpy_d2h(void *host, const void *device, size_t size);
const char *cuobj_client_cuda_error_string(int error);

/* From here on, 0 is success and 1 failure. Registering proves that an adapter can reach the host
 * or device memory, of under 4 GiB. Once unregistering returns, no token of it works. */
int cuobj_client_register_descriptor(cuobj_client_ctx_t *ctx, void *memory, size_t size);
int cuobj_client_unregister_descriptor(cuobj_client_ctx_t *ctx, void *memory);

/* A token for `size` bytes at `offset` in the registration that starts at `memory`, or NULL.
 * Putting it back revokes and frees it. */
char *cuobj_client_get_rdma_token(cuobj_client_ctx_t *ctx, void *memory, size_t size, size_t offset,
                                  int operation);
int cuobj_client_put_rdma_token(cuobj_client_ctx_t *ctx, char *token);

uint64_t cuobj_client_ptr_to_u64(void *pointer);

#ifdef __cplusplus
}
#endif

#endif
