/* A buffer pool for aws-c-s3 in pinned memory, so that its parts reach the GPU in one copy. It has
 * no limit but the client's on the requests in flight. */
#ifndef BENCH_PINNED_POOL_H
#define BENCH_PINNED_POOL_H

#include <aws/s3/s3_buffer_pool.h>

/* For aws_s3_client_config. All pools share their memory, which lasts as long as the program. */
aws_s3_buffer_pool_factory_fn pinned_pool_new;

/* Forgets all buffers, and pins at least so much for the next. No client may exist. */
void pinned_pool_reset(uint64_t bytes);

#endif
