/* A temporary folder, and an S3 server on loopback that ends with this program. */
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

static char folder[PATH_MAX / 2];
static char endpoint[128];
static char access_key[128];
static char secret_key[128];
static char bucket_url[128];
static pid_t server;
static int to_server = -1;

static const char *start_server(void)
{
    int input[2];
    int output[2];
    if (pipe2(input, O_CLOEXEC) != 0 || pipe2(output, O_CLOEXEC) != 0)
        return "cannot make a pipe";
    /* A build that has been moved is run from the root of a checkout. */
    char *script = access(SERVER_SCRIPT, R_OK) == 0 ? SERVER_SCRIPT : "tests/device/serve.py";
    char *arguments[] = {"python3", "-B", script, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input[0], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO);
    int failed = posix_spawnp(&server, arguments[0], &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(input[0]);
    close(output[1]);
    to_server = input[1];
    FILE *settings = fdopen(output[0], "r");
    failed = failed || !settings ||
             fscanf(settings, "%127s %127s %127s %127s", endpoint, access_key, secret_key,
                    bucket_url) != 4;
    if (settings)
        (void)fclose(settings);
    return failed ? "cannot run tests/device/serve.py with python3" : NULL;
}

const char *start_stores(void)
{
    const char *temporary = getenv("TMPDIR");
    (void)snprintf(folder, sizeof folder, "%s/objlane-XXXXXX", temporary ? temporary : "/tmp");
    setenv("AWS_EC2_METADATA_DISABLED", "true", 1);
    setenv("AWS_CONFIG_FILE", "/dev/null", 1);
    setenv("no_proxy", "*", 1);
    unsetenv("AWS_PROFILE");
    return mkdtemp(folder) ? start_server() : "cannot make a temporary folder";
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

void stop_stores(void)
{
    close(to_server);
    if (server > 0)
        waitpid(server, NULL, 0);
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void add_server(objlane_options *options)
{
    options->endpoint_url = endpoint;
    options->region = "us-east-1";
    options->access_key_id = access_key;
    options->secret_access_key = secret_key;
    options->rdma = OBJLANE_RDMA_OFF;
}

const char *url_of(store_kind store, const char *key)
{
    char *url = new_memory(PAGEABLE, PATH_MAX);
    (void)snprintf(url, PATH_MAX, store == FILES ? "%s/%s" : "%s%s",
                   store == FILES ? folder : bucket_url, key);
    return url;
}

const char *new_object(store_kind store, const char *key, const void *bytes, size_t size)
{
    const char *url = url_of(store, key);
    assert_ok(objlane_put(client, url, &(objlane_extent){0, size, (void *)bytes}, 1, NULL, NULL));
    return url;
}

void assert_object(const char *url, const void *expected, size_t size)
{
    objlane_result result = {.struct_size = sizeof result};
    char *found = new_memory(PAGEABLE, size);
    assert_ok(objlane_get(client, url, &(objlane_extent){0, size, found}, 1, NULL, &result));
    assert_int_equal(result.object_size, size);
    assert_holds(found, expected, size);
}

objlane_operation *start_get(const char *url, void *memory, size_t size, objlane_request request)
{
    objlane_operation *operation = NULL;
    request.struct_size = sizeof request;
    assert_ok(objlane_start_get(client, url, &(objlane_extent){0, size, memory}, 1, &request,
                                &operation));
    return operation;
}

objlane_operation *start_put(const char *url, void *memory, size_t size, objlane_request request)
{
    objlane_operation *operation = NULL;
    request.struct_size = sizeof request;
    assert_ok(objlane_start_put(client, url, &(objlane_extent){0, size, memory}, 1, &request,
                                &operation));
    return operation;
}

objlane_status join(objlane_operation *operation)
{
    objlane_status status = objlane_wait(operation, OBJLANE_FOREVER, NULL);
    objlane_operation_free(operation);
    return status;
}
