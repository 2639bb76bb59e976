/* What the device tests share. They use the public API, and the driver as a program would. */
#ifndef DEVICE_HARNESS_H
#define DEVICE_HARNESS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/util.h"
#include "standin/application.h"
#include "standin/standin.h"

typedef struct test_group {
    const char *name;
    const struct CMUnitTest *tests;
    size_t count;
} test_group;

/* A test gets a new client and stream, and the first GPU's context. */
#define TEST(name) static void name(void **state __attribute__((unused)))
#define ENTRY(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
#define GROUP(name, ...)                                           \
    static const struct CMUnitTest name##_tests[] = {__VA_ARGS__}; \
    const test_group name##_group = {#name, name##_tests, OL_COUNT_OF(name##_tests)}
int set_up(void **state);
int tear_down(void **state);

typedef struct suite_settings {
    bool is_real;
    bool is_short; /* small sizes, no held streams and no failing driver calls */
    bool has_kernel;
} suite_settings;

typedef struct driver_table {
    OL_CUDA_FUNCTIONS(OL_CUDA_MEMBER)
    APPLICATION_FUNCTIONS(OL_CUDA_MEMBER)
} driver_table;

#define STANDIN_CONTROLS(X) \
    X(fail) X(calls) X(device_waits) X(live_objects) X(pinned_bytes) X(set_delay)
#define STANDIN_MEMBER(name) __typeof__(standin_##name) *standin_##name;
typedef struct control_table {
    STANDIN_CONTROLS(STANDIN_MEMBER)
} control_table;

extern suite_settings suite;
extern driver_table cu;
extern control_table control; /* empty on a real GPU */
extern objlane_client *client;
extern CUstream stream;
extern atomic_uint warnings; /* logged by the client */

/* Returns a complaint, or NULL. */
const char *start_driver(bool without_kernel);
void *load_standin(const char *name);

#define assert_cuda(call) assert_int_equal(call, CUDA_SUCCESS)
#define assert_ok(call) assert_status(call, OBJLANE_OK, "")
#define assert_status(call, wanted, words) check_status(call, wanted, words, __FILE__, __LINE__)
void check_status(objlane_status status, objlane_status wanted, const char *words, const char *file,
                  int line);

/* Each skips the test where it cannot run. */
void need_standin(void);
void need_full_run(void);
void need_two_gpus(void);

void use_device(int device);
/* Replaces the client. The server's settings and the log are added to `options`. */
void reopen(objlane_options options);
objlane_counters counters(void);
void pause_milliseconds(unsigned count);

typedef enum memory_kind {
    PAGEABLE,
    PINNED,
    DEVICE,
    REGISTERED,
    MANAGED,
    KIND_COUNT
} memory_kind;

/* These last until the end of the test, and belong to the current context. */
char *new_memory(memory_kind kind, size_t size);
char *new_pattern(memory_kind kind, size_t size, uint64_t seed);
CUstream new_stream(void);

uint64_t next_random(uint64_t *seed);

/* Through the driver alone, and waiting for no stream but the legacy one. */
void write_memory(void *memory, const void *bytes, size_t size);
#define assert_holds(memory, expected, size) check_holds(memory, expected, size, __FILE__, __LINE__)
void check_holds(const void *memory, const void *expected, size_t size, const char *file, int line);
char *filled(uint8_t value, size_t size);
void queue_fill(CUstream on, void *memory, uint8_t value, size_t size);
void queue_copy(CUstream on, void *to, const void *from, size_t size);

/* A kernel that holds a stream until it is let go. Letting go fails the test if the kernel has
 * given up meanwhile, which means that something waited for it. */
typedef atomic_uint *gate;
gate hold(CUstream on);
#define let_go(held) check_and_let_go(held, __FILE__, __LINE__)
void check_and_let_go(gate held, const char *file, int line);
void keep_busy(CUstream on, unsigned milliseconds);
void launch_new_kernel(CUstream on);

objlane_status copy_one(void *to, const void *from, size_t size, objlane_copy_options options);
char *allocate_buffer(objlane_memory_kind memory, uint64_t size, uint32_t flags,
                      objlane_buffer **buffer);

/* ---- Stores ---- */

typedef enum store_kind {
    FILES,
    HTTP,
    STORE_COUNT
} store_kind;

const char *start_stores(void);
void stop_stores(void);
void add_server(objlane_options *options);

/* Lasts until the end of the test. */
const char *url_of(store_kind store, const char *key);
const char *new_object(store_kind store, const char *key, const void *bytes, size_t size);
void assert_object(const char *url, const void *expected, size_t size);
objlane_operation *start_get(const char *url, void *memory, size_t size, objlane_request request);
objlane_operation *start_put(const char *url, void *memory, size_t size, objlane_request request);
/* Waits, frees the operation and gives its status. */
objlane_status join(objlane_operation *operation);

#endif
