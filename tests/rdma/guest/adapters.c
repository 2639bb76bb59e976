/* Choosing adapters and providers, with the real libmlx5 and the real libcuobjclient. */
#include <unistd.h>

#include "harness.h"

static void assert_probe(bool available, const char *words)
{
    objlane_capability capability = {.struct_size = sizeof capability};
    connect_client(OBJLANE_RDMA_AUTO);
    ok(objlane_probe(client, OBJLANE_FEATURE_RDMA, &capability));
    assert_contains(capability.detail, words);
    assert_int_equal(capability.available, available);
}

/* Auto goes by HTTP, and require fails with the reason. */
static void assert_unusable(objlane_status status, const char *reason)
{
    assert_probe(false, reason);
    ok(get_into(memory, 0, SIZE));
    assert_int_equal(result.host_bytes, SIZE);
    connect_client(OBJLANE_RDMA_REQUIRE);
    expect(status, put_from(pattern, SIZE));
    assert_contains(objlane_last_error(), reason);
    assert_int_equal(counters().requests, 0);
}

static void adapter_without_dc_speaks_only_hipobj(void **state)
{
    (void)state;
    const char *token = NULL;
    assert_probe(true, "dialect hipobj-rc-v2, and not cuobject");
    expect(OBJLANE_ERR_UNSUPPORTED,
           objlane_token_get(client, memory, SIZE, OBJLANE_DIRECTION_GET, NULL, &token));
    rdma_options.dialect = OBJLANE_RDMA_DIALECT_CUOBJECT;
    assert_unusable(OBJLANE_ERR_UNSUPPORTED, "needs the DC transport");
}

static void adapter_gid_and_port_can_be_chosen(void **state)
{
    (void)state;
    assert_probe(true, "rxe0 port 1, RoCE, GID 1 (::ffff:192.0.2.1), MTU 4096");
    rdma_options.gid = "0";
    assert_probe(true, "GID 0 (fe80:");
    rdma_options.gid = "192.0.2.1";
    rdma_options.port = 1;
    assert_probe(true, "GID 1 (");
    rdma_options.gid = "192.0.2.9";
    assert_probe(false, "no active port has the chosen GID");
    rdma_options.port = 2;
    assert_probe(false, "port 2 is absent");
}

static void adapter_that_is_down_is_passed_over(void **state)
{
    (void)state;
    assert_probe(true, "mlx5_0 port 1");
    rdma_options.adapter = "down0";
    assert_unusable(OBJLANE_ERR_UNSUPPORTED, "down0: no port is active");
    rdma_options.adapter = "absent0";
    assert_probe(false, "no RDMA adapter named absent0");
}

static bool has_loaded(const char *library)
{
    char line[1024];
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "re");
    while (fgets(line, sizeof line, maps))
        found |= strstr(line, library) != NULL;
    fclose(maps);
    return found;
}

static void libcuobjclient_is_not_loaded_without_mlx5(void **state)
{
    (void)state;
    rdma_options.provider = OBJLANE_RDMA_PROVIDER_CUOBJECT;
    assert_unusable(OBJLANE_ERR_UNSUPPORTED, "needs an active mlx5 port");
    assert_false(has_loaded("libcuobjclient"));
}

static void libcuobjclient_is_not_loaded_where_it_would_hang(void **state)
{
    (void)state;
    rdma_options.provider = OBJLANE_RDMA_PROVIDER_CUOBJECT;
    assert_unusable(OBJLANE_ERR_UNSUPPORTED, "/proc/modules");
    assert_false(has_loaded("libcuobjclient"));
}

/* Here its isConnected() is true. */
static void libcuobjclient_is_not_believed_without_a_token(void **state)
{
    (void)state;
    char shim[4096];
    snprintf(shim, sizeof shim, "%s/libobjlane-cuobject.so", getenv("BUILD"));
    if (access(shim, F_OK) != 0)
        skip();
    rdma_options.provider = OBJLANE_RDMA_PROVIDER_CUOBJECT;
    assert_unusable(OBJLANE_ERR_DEVICE, "libcuobjclient cannot register memory");
    assert_true(has_loaded("libcuobjclient"));
}

const test_case without_dc_cases[] = {
    CASE(adapter_without_dc_speaks_only_hipobj),
    CASE(adapter_gid_and_port_can_be_chosen),
    CASE(libcuobjclient_is_not_loaded_without_mlx5),
    {0},
};

const test_case two_adapter_cases[] = {
    CASE(adapter_that_is_down_is_passed_over),
    CASE(libcuobjclient_is_not_believed_without_a_token),
    {0},
};

const test_case without_modules_cases[] = {
    CASE(libcuobjclient_is_not_loaded_where_it_would_hang),
    {0},
};
