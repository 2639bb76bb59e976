/* Gets in the cuObject dialect. */
#include "harness.h"

typedef struct row {
    const char *gateway;
    objlane_rdma_headers headers;
    const char *reason;
} row;

static void assert_all_by_rdma(void)
{
    assert_memory_equal(memory, pattern, SIZE);
    assert_int_equal(result.rdma_bytes, SIZE);
    assert_int_equal(result.bytes, SIZE);
    assert_string_equal(result.fallback, "");
}

static void get_from(void **state)
{
    const row *server = *state;
    rdma_options.headers = server->headers;
    rdma_options.max_request_size = 64 * KIB;
    start(server->gateway, OBJLANE_RDMA_REQUIRE);
    ok(get_into(memory, 0, SIZE));
    assert_all_by_rdma();
    assert_true(result.verified);
    assert_int_equal(events("get"), 4);
    assert_int_equal(events("legacy-headers") > 0,
                     server->headers == OBJLANE_RDMA_HEADERS_VERSITYGW);
    assert_int_equal(counters().rdma_bytes, SIZE);
}

static void get_of_a_range_touches_nothing_else(void **state)
{
    (void)state;
    start("server=cuobject", OBJLANE_RDMA_AUTO);
    static const uint64_t lengths[] = {70001, 1, 127, 128};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        memset(memory, 0, SIZE);
        ok(get_into(memory + 3, 1001, lengths[i]));
        assert_int_equal(result.rdma_bytes, lengths[i]);
        assert_memory_equal(memory + 3, pattern + 1001, lengths[i]);
        assert_true(is_filled_with(memory, 3, 0));
        assert_true(is_filled_with(memory + 3 + lengths[i], SIZE - 3 - lengths[i], 0));
    }
}

static void get_stops_at_the_end_of_the_object(void **state)
{
    (void)state;
    start("server=versitygw", OBJLANE_RDMA_REQUIRE);
    expect(OBJLANE_ERR_RANGE, get_into(memory, 1000, SIZE));
    request.flags = OBJLANE_ALLOW_SHORT;
    ok(get_into(memory, 1000, SIZE));
    assert_int_equal(result.rdma_bytes, SIZE - 1000);
    assert_memory_equal(memory, pattern + 1000, SIZE - 1000);
    assert_true(is_filled_with(memory + SIZE - 1000, 1000, 0));
    expect(OBJLANE_ERR_NOT_FOUND,
           objlane_get(client, "s3://rdma/absent", &(objlane_extent){0, 9, memory}, 1, NULL, NULL));
}

static void get_of_small_extents_is_one_request(void **state)
{
    (void)state;
    objlane_extent extents[300];
    for (size_t i = 0; i < COUNT_OF(extents); i++)
        extents[i] = (objlane_extent){600 * i + 5, 500, memory + SIZE - 500 * (i + 1)};
    start("server=cuobject", OBJLANE_RDMA_REQUIRE);
    ok(objlane_get(client, SOURCE, extents, COUNT_OF(extents), NULL, &result));
    for (size_t i = 0; i < COUNT_OF(extents); i++)
        assert_memory_equal(extents[i].memory, pattern + extents[i].offset, 500);
    assert_int_equal(result.rdma_bytes, 500 * COUNT_OF(extents));
    assert_int_equal(events("get"), 1);
}

static void get_finds_the_limit_of(void **state)
{
    static unsigned char large[600 * KIB];
    const row *server = *state;
    ok(objlane_put(direct, TARGET, &(objlane_extent){0, sizeof large, pattern}, 1, NULL, NULL));
    start(server->gateway, OBJLANE_RDMA_AUTO);
    for (int round = 0; round < 2; round++) {
        memset(large, 0, sizeof large);
        ok(objlane_get(client, TARGET, &(objlane_extent){0, sizeof large, large}, 1, NULL,
                       &result));
        assert_true(memcmp(large, pattern, sizeof large) == 0);
        assert_int_equal(result.rdma_bytes, sizeof large);
        assert_int_equal(events(server->reason), 1);
    }
}

static void get_reuses_only_the_registration_of_a_buffer(void **state)
{
    (void)state;
    start("server=cuobject fault=stall after=6", OBJLANE_RDMA_REQUIRE);
    for (int i = 0; i < 3; i++)
        ok(get_into(memory, 0, SIZE));
    assert_int_equal(distinct_events("key "), 3);
    objlane_buffer *buffer = NULL;
    ok(objlane_buffer_register(client, memory, SIZE, NULL, &buffer));
    for (int i = 0; i < 3; i++) {
        memset(memory, 0, SIZE);
        ok(get_into(memory, 0, SIZE));
        assert_all_by_rdma();
    }
    assert_int_equal(distinct_events("key "), 4);

    /* Nor does that keep a cancelled get open. */
    objlane_operation *get = NULL;
    ok(objlane_start_get(client, SOURCE, &(objlane_extent){0, SIZE, memory}, 1, NULL, &get));
    await_event("stalled");
    objlane_operation_free(get);
    assert_int_equal(distinct_events("key "), 4);
    release_stall();
    await_event("late-refused");
    objlane_buffer_release(buffer);
}

static void get_leaves_no_way_into(void **state)
{
    const row *kind = *state;
    objlane_buffer *buffer = NULL;
    start(kind->gateway, OBJLANE_RDMA_REQUIRE);
    if (kind->reason)
        ok(objlane_buffer_register(client, memory, SIZE, NULL, &buffer));
    ok(get_into(memory, 0, SIZE));
    ok(get_into(memory, 0, SIZE));
    objlane_buffer_release(buffer);
    ok(objlane_get(client, SOURCE, NULL, 0, NULL, NULL));
    assert_int_equal(events("late-refused"), 1);
    assert_memory_equal(memory, pattern, SIZE);
}

/* The token keeps the buffer itself alive, as a queued copy would. */
static void get_leaves_no_way_into_a_buffer_released(void **state)
{
    bool is_early = ((const row *)*state)->reason != NULL;
    objlane_buffer *buffer = NULL;
    objlane_operation *get = NULL;
    const char *token = NULL;
    start("fault=pause-then-write-again after=1", OBJLANE_RDMA_REQUIRE);
    ok(objlane_buffer_register(client, memory, SIZE, NULL, &buffer));
    ok(objlane_token_create(client, memory, 1, OBJLANE_DIRECTION_PUT, NULL, &token));
    ok(get_into(memory, 0, SIZE));
    ok(objlane_start_get(client, SOURCE, &(objlane_extent){0, SIZE, memory}, 1, NULL, &get));
    await_event("stalled");
    objlane_buffer_release(is_early ? buffer : NULL);
    release_stall();
    ok(objlane_wait(get, OBJLANE_FOREVER, NULL));
    objlane_operation_free(get);
    objlane_buffer_release(is_early ? NULL : buffer);
    ok(objlane_get(client, SOURCE, NULL, 0, NULL, NULL));
    assert_int_equal(events("late-refused"), 1);
    assert_memory_equal(memory, pattern, SIZE);
}

/* ---- Servers without RDMA ---- */

static void get_falls_back_and_remembers(void **state)
{
    const row *server = *state;
    if (server->gateway)
        start_gateway(server->gateway);
    rdma_options.max_request_size = 64 * KIB;
    connect_client(OBJLANE_RDMA_AUTO);
    ok(get_into(memory, 0, SIZE));
    assert_memory_equal(memory, pattern, SIZE);
    assert_int_equal(result.host_bytes, SIZE);
    assert_true(result.verified);
    assert_contains(result.fallback, server->reason);
    assert_true(was_logged("using HTTP"));

    uint64_t requests = counters().requests;
    ok(get_into(memory, 1, 1000));
    assert_contains(result.fallback, server->reason);
    assert_int_equal(counters().requests, requests + 1);
    assert_int_equal(counters().rdma_fallbacks, 2);

    connect_client(OBJLANE_RDMA_REQUIRE);
    memset(memory, 7, SIZE);
    expect(OBJLANE_ERR_UNSUPPORTED, get_into(memory, 0, SIZE));
    assert_contains(objlane_last_error(), server->reason);
    assert_true(is_filled_with(memory, SIZE, 7));
}

static void get_through_a_mixed_balancer(void **state)
{
    (void)state;
    rdma_options.max_request_size = 32 * KIB;
    start("server=cuobject gets=CCP", OBJLANE_RDMA_AUTO);
    ok(get_into(memory, 0, SIZE));
    assert_memory_equal(memory, pattern, SIZE);
    assert_true(result.verified);
    assert_true(result.rdma_bytes > 0 && result.host_bytes > 0);
    assert_int_equal(result.rdma_bytes + result.host_bytes, SIZE);
}

static void get_with_rdma_off_sends_no_token(void **state)
{
    (void)state;
    start("server=cuobject", OBJLANE_RDMA_OFF);
    ok(get_into(memory, 0, SIZE));
    assert_int_equal(result.host_bytes, SIZE);
    assert_int_equal(events("token"), 0);
}

static void get_needs_the_dc_key_of_the_server(void **state)
{
    (void)state;
    start("server=noobaa dc-key=0x1234", OBJLANE_RDMA_REQUIRE);
    expect(OBJLANE_ERR_SERVER, get_into(memory, 0, SIZE));
    assert_contains(objlane_last_error(), "S3RdmaIoError");
    rdma_options.dc_key = 0x1234;
    connect_client(OBJLANE_RDMA_REQUIRE);
    ok(get_into(memory, 0, SIZE));
    assert_all_by_rdma();
}

/* ---- Servers that report what is not so ---- */

/* With no checksum to help, and into memory that holds plausible bytes from before. */
static void get_is_not_fooled_by(void **state)
{
    const row *lie = *state;
    request.checksum = OBJLANE_CHECKSUM_NONE;
    start_gateway(lie->gateway);
    for (int is_required = 0; is_required < 2; is_required++) {
        connect_client(is_required ? OBJLANE_RDMA_REQUIRE : OBJLANE_RDMA_AUTO);
        if (strstr(lie->gateway, "every=2"))
            ok(get_into(memory, 0, 100 * KIB));
        objlane_status status = get_into(memory, 100 * KIB, 100 * KIB);
        assert_contains(is_required ? objlane_last_error() : result.fallback, lie->reason);
        assert_int_equal(status != OBJLANE_OK, is_required);
        assert_int_equal(result.rdma_bytes, 0);
        if (!is_required)
            assert_memory_equal(memory, pattern + 100 * KIB, 100 * KIB);
    }
}

static void get_checks_the_checksum_of_the_store(void **state)
{
    (void)state;
    start("server=cuobject fault=corrupt after=1", OBJLANE_RDMA_AUTO);
    ok(get_into(memory, 0, SIZE));
    expect(OBJLANE_ERR_CORRUPT, get_into(memory, 0, SIZE));
    ok(get_into(memory, 0, SIZE));
    assert_int_equal(result.host_bytes, SIZE);
    assert_contains(result.fallback, "checksum");
}

/* ---- Servers that go on after the client has given up ---- */

static void get_revokes_after_a_timeout(void **state)
{
    objlane_rdma_mode mode =
        ((const row *)*state)->reason ? OBJLANE_RDMA_REQUIRE : OBJLANE_RDMA_AUTO;
    options.timeout_ms = 3000;
    start("server=cuobject fault=stall", mode);
    expect(mode == OBJLANE_RDMA_AUTO ? OBJLANE_OK : OBJLANE_ERR_TIMEOUT, get_into(memory, 0, SIZE));
    if (mode == OBJLANE_RDMA_AUTO)
        assert_contains(result.fallback, "timed out");
    else
        memcpy(memory, pattern, SIZE);
    release_stall();
    await_event("late-refused");
    assert_memory_equal(memory, pattern, SIZE);
}

static void get_revokes_in_mid_write_when_cancelled(void **state)
{
    (void)state;
    objlane_operation *get = NULL;
    start("server=cuobject fault=flood", OBJLANE_RDMA_AUTO);
    ok(objlane_start_get(client, SOURCE, &(objlane_extent){0, SIZE, memory}, 1, NULL, &get));
    await_event("flooding");
    objlane_cancel(get);
    expect(OBJLANE_ERR_CANCELLED, objlane_wait(get, OBJLANE_FOREVER, NULL));
    assert_int_equal(memory[KIB], 0xee); /* a byte under no stamp */
    memset(memory, 7, SIZE);
    await_event("late-refused");
    assert_true(is_filled_with(memory, SIZE, 7));
    objlane_operation_free(get);
}

/* The gateway makes its late write when the client's next request arrives. */
static void get_revokes_before(void **state)
{
    const row *fault = *state;
    start(fault->gateway, OBJLANE_RDMA_AUTO);
    ok(get_into(memory, 0, SIZE));
    ok(get_into(memory, 0, SIZE));
    assert_memory_equal(memory, pattern, SIZE);
    assert_int_equal(result.rdma_bytes, fault->reason ? 0 : SIZE);
    assert_int_equal(events("late-landed"), 0);
    assert_int_equal(events("late-refused"), fault->reason ? 2 : 1);
}

static void get_that_stalls_holds_up_no_file_and_no_cancellation(void **state)
{
    (void)state;
    const int patience_ms = 60000;
    objlane_extent source = {0, SIZE, pattern};
    objlane_operation *stalled = NULL;
    objlane_operation *behind = NULL;
    objlane_operation *file = NULL;
    options.threads = 1;
    start("server=cuobject fault=pause times=1", OBJLANE_RDMA_REQUIRE);
    ok(objlane_start_get(client, SOURCE, &(objlane_extent){0, SIZE, memory}, 1, NULL, &stalled));
    await_event("stalled");
    ok(objlane_start_put(client, TARGET, &source, 1, NULL, &behind));
    ok(objlane_start_put(client, "beside", &source, 1, NULL, &file));
    ok(objlane_wait(file, patience_ms, NULL));
    objlane_cancel(behind);
    expect(OBJLANE_ERR_CANCELLED, objlane_wait(behind, patience_ms, NULL));
    assert_target_is_old();
    release_stall();
    ok(objlane_wait(stalled, OBJLANE_FOREVER, &result));
    assert_all_by_rdma();
    objlane_operation_free(stalled);
    objlane_operation_free(behind);
    objlane_operation_free(file);
}

static void get_fails_when_the_server_dies_midway(void **state)
{
    (void)state;
    start("server=cuobject fault=die", OBJLANE_RDMA_AUTO);
    expect(OBJLANE_ERR_NETWORK, get_into(memory, 0, SIZE));
    assert_int_equal(events("died"), 1);
    assert_int_equal(result.bytes, 0);
}

static void get_is_of_one_version(void **state)
{
    (void)state;
    objlane_operation *get = NULL;
    ok(objlane_put(direct, TARGET, &(objlane_extent){0, SIZE, pattern}, 1, NULL, NULL));
    rdma_options.max_request_size = 128 * KIB;
    options.threads = 1;
    start("server=cuobject fault=pause after=1", OBJLANE_RDMA_AUTO);
    ok(objlane_start_get(client, TARGET, &(objlane_extent){0, SIZE, memory}, 1, NULL, &get));
    await_event("stalled");
    ok(objlane_put(direct, TARGET, &(objlane_extent){0, SIZE, pattern + 1}, 1, NULL, NULL));
    release_stall();
    expect(OBJLANE_ERR_CHANGED, objlane_wait(get, OBJLANE_FOREVER, NULL));
    objlane_operation_free(get);
}

#define SERVER(name) ROW(get_from, name, row, .gateway = "server=" name)
#define WITH(function, name, words, why) \
    ROW(function, name, row, .gateway = (words), .reason = (why))

const test_case get_cases[] = {
    SERVER("cuobject"),
    SERVER("versitygw"),
    SERVER("aistor"),
    SERVER("noobaa"),
    SERVER("ceph"),
    SERVER("elbencho"),
    ROW(get_from, "dell", row, "server=dell", OBJLANE_RDMA_HEADERS_DELL, NULL),
    ROW(get_from, "versitygw's own headers", row, "server=versitygw",
        OBJLANE_RDMA_HEADERS_VERSITYGW, NULL),
    CASE(get_of_a_range_touches_nothing_else),
    CASE(get_stops_at_the_end_of_the_object),
    CASE(get_of_small_extents_is_one_request),
    WITH(get_finds_the_limit_of, "ceph", "server=ceph limit=300000", "declined"),
    WITH(get_finds_the_limit_of, "versitygw", "server=versitygw limit=300000", "oversize"),
    CASE(get_reuses_only_the_registration_of_a_buffer),
    WITH(get_leaves_no_way_into, "plain memory", "fault=write-again after=1", NULL),
    WITH(get_leaves_no_way_into, "a released buffer", "fault=write-again after=1", "buffer"),
    WITH(get_leaves_no_way_into_a_buffer_released, "during it", NULL, "early"),
    WITH(get_leaves_no_way_into_a_buffer_released, "after it", NULL, NULL),
    WITH(get_falls_back_and_remembers, "real MinIO", NULL, "ignores RDMA tokens"),
    WITH(get_falls_back_and_remembers, "declining", "server=declining", "declined"),
    WITH(get_falls_back_and_remembers, "noobaa-off", "server=noobaa-off", "S3RdmaNotSupported"),
    CASE(get_through_a_mixed_balancer),
    CASE(get_with_rdma_off_sends_no_token),
    CASE(get_needs_the_dc_key_of_the_server),
    WITH(get_is_not_fooled_by, "nothing, at first", "fault=nothing", "did not arrive"),
    WITH(get_is_not_fooled_by, "nothing, later", "fault=nothing every=2", "did not arrive"),
    WITH(get_is_not_fooled_by, "half, later", "fault=half every=2", "did not arrive"),
    WITH(get_is_not_fooled_by, "a short count", "fault=short every=2", "instead of"),
    WITH(get_is_not_fooled_by, "short, uncounted", "server=aistor fault=short", "RDMA"),
    WITH(get_is_not_fooled_by, "another range", "fault=wrong-range every=2", "another range"),
    WITH(get_is_not_fooled_by, "wrong bytes at first", "fault=corrupt", "differ"),
    CASE(get_checks_the_checksum_of_the_store),
    WITH(get_revokes_after_a_timeout, "auto", NULL, NULL),
    WITH(get_revokes_after_a_timeout, "require", NULL, "require"),
    CASE(get_revokes_in_mid_write_when_cancelled),
    WITH(get_revokes_before, "a retry", "fault=error after=1 times=1", NULL),
    WITH(get_revokes_before, "a resend", "fault=drop-then-write after=1 times=1", NULL),
    WITH(get_revokes_before, "the fallback", "fault=error after=1", "falls back"),
    CASE(get_that_stalls_holds_up_no_file_and_no_cancellation),
    CASE(get_fails_when_the_server_dies_midway),
    CASE(get_is_of_one_version),
    {0},
};
