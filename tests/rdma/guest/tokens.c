/* The token calls and the wrapper, as used by a program with its own S3 client. */
#include <cuobjclient_wrapper.h>

#include "../gateway/http.h"
#include "harness.h"

/* Sends a token to the gateway, which here wants no signature, and returns the HTTP status. */
static int send_token(const char *method, const char *url, const char *token)
{
    message sent = {0};
    snprintf(sent.method, sizeof sent.method, "%s", method);
    snprintf(sent.target, sizeof sent.target, "%s", url + strlen("s3:/"));
    set_header(&sent, "host", "gateway");
    set_header(&sent, "x-amz-rdma-token", "%s", token);
    set_header(&sent, "x-amz-content-sha256", "UNSIGNED-PAYLOAD");
    message reply = ask_store("127.0.0.1", gateway_port, &sent);
    int status = reply.status;
    free_message(&sent);
    free_message(&reply);
    return status;
}

static void token_opens_one_direction_until_released(void **state)
{
    (void)state;
    const char *token = NULL;
    char copy[128];
    start("anonymous=yes", OBJLANE_RDMA_AUTO);
    ok(objlane_token_create(client, memory, SIZE, OBJLANE_DIRECTION_GET, NULL, &token));
    assert_int_equal(send_token("GET", SOURCE, token), 200);
    assert_memory_equal(memory, pattern, SIZE);
    assert_int_equal(send_token("PUT", TARGET, token), 500);
    snprintf(copy, sizeof copy, "%s", token);
    expect(OBJLANE_ERR_INVALID, objlane_token_release(client, copy));
    ok(objlane_token_release(client, token));
    assert_int_equal(send_token("GET", SOURCE, copy), 500);

    ok(objlane_token_create(client, memory, SIZE, OBJLANE_DIRECTION_PUT, NULL, &token));
    assert_int_equal(send_token("PUT", TARGET, token), 200);
    assert_target_is_pattern(SIZE);
    assert_int_equal(send_token("GET", SOURCE, token), 500);
    snprintf(copy, sizeof copy, "%s", token);
    connect_client(OBJLANE_RDMA_AUTO);
    assert_int_equal(send_token("PUT", TARGET, copy), 500);
}

/* The control for every test of revocation: without it, the gateway's late write does land. */
static void token_that_is_held_lets_a_late_write_land(void **state)
{
    (void)state;
    const char *token = NULL;
    start("anonymous=yes fault=error", OBJLANE_RDMA_AUTO);
    ok(objlane_token_create(client, memory + 1, SIZE - 2, OBJLANE_DIRECTION_GET, NULL, &token));
    assert_int_equal(send_token("GET", SOURCE, token), 500);
    ok(objlane_get(client, SOURCE, NULL, 0, NULL, NULL));
    assert_int_equal(events("late-landed"), 1);
    assert_true(is_filled_with(memory + 1, SIZE - 2, 0xee));
    assert_int_equal(memory[0] | memory[SIZE - 1], 0);
}

static void token_is_refused_for_bad_ranges(void **state)
{
    (void)state;
    const char *token = NULL;
    objlane_buffer *buffer = NULL;
    objlane_buffer_options fixed = {.struct_size = sizeof fixed, .flags = OBJLANE_BUFFER_READ_ONLY};
    const objlane_direction get = OBJLANE_DIRECTION_GET;
    connect_client(OBJLANE_RDMA_AUTO);
    expect(OBJLANE_ERR_INVALID, objlane_token_create(client, memory, 0, get, NULL, &token));
    expect(OBJLANE_ERR_INVALID,
           objlane_token_create(client, memory, 4096 * MIB, get, NULL, &token));
    expect(OBJLANE_ERR_INVALID, objlane_token_create(client, NULL, 1, get, NULL, &token));
    expect(OBJLANE_ERR_INVALID, objlane_token_create(client, memory, 1, 2, NULL, &token));
    expect(OBJLANE_ERR_DEVICE, objlane_token_create(client, (void *)4096, 1, get, NULL, &token));
    ok(objlane_buffer_register(client, memory, 100, &fixed, &buffer));
    expect(OBJLANE_ERR_INVALID, objlane_token_create(client, memory, 100, get, NULL, &token));
    expect(OBJLANE_ERR_RANGE,
           objlane_token_create(client, memory, 101, OBJLANE_DIRECTION_PUT, NULL, &token));
    assert_null(token);
    ok(objlane_token_release(client, NULL));
}

static void wrapper_moves_an_object_both_ways(void **state)
{
    (void)state;
    start_gateway("server=versitygw anonymous=yes");
    cuobj_client_ctx_t *ctx = cuobj_client_create();
    assert_null(cuobj_client_get_rdma_token(ctx, memory, SIZE, 0, CUOBJCLIENT_OP_GET));
    assert_int_equal(cuobj_client_register_descriptor(ctx, memory, SIZE), 0);
    assert_int_equal(cuobj_client_register_descriptor(ctx, memory, SIZE), 1);
    assert_null(cuobj_client_get_rdma_token(ctx, memory, SIZE, 1, CUOBJCLIENT_OP_GET));
    assert_null(cuobj_client_get_rdma_token(ctx, memory, 1, SIZE_MAX, CUOBJCLIENT_OP_GET));
    assert_null(cuobj_client_get_rdma_token(ctx, memory, SIZE, 0, 2));

    memcpy(memory + 100, pattern, 5000);
    char *token = cuobj_client_get_rdma_token(ctx, memory, 5000, 100, CUOBJCLIENT_OP_PUT);
    assert_int_equal(strtoull(token, NULL, 16), cuobj_client_ptr_to_u64(memory + 100));
    assert_int_equal(send_token("PUT", TARGET, token), 200);
    assert_int_equal(cuobj_client_put_rdma_token(ctx, token), 0);
    assert_target_is_pattern(5000);

    token = cuobj_client_get_rdma_token(ctx, memory, SIZE, 0, CUOBJCLIENT_OP_GET);
    assert_int_equal(send_token("GET", SOURCE, token), 200);
    assert_memory_equal(memory, pattern, SIZE);
    assert_int_equal(cuobj_client_unregister_descriptor(ctx, memory), 0);
    memset(memory, 0, SIZE);
    assert_int_equal(send_token("GET", SOURCE, token), 500);
    assert_true(is_filled_with(memory, SIZE, 0));
    assert_int_equal(cuobj_client_put_rdma_token(ctx, token), 0);
    assert_int_equal(cuobj_client_unregister_descriptor(ctx, memory), 1);
    cuobj_client_destroy(ctx);
}

const test_case token_cases[] = {
    CASE(token_opens_one_direction_until_released),
    CASE(token_that_is_held_lets_a_late_write_land),
    CASE(token_is_refused_for_bad_ranges),
    CASE(wrapper_moves_an_object_both_ways),
    {0},
};
