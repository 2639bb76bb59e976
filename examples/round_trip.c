/* Uploads an object from GPU memory, reads it back into GPU memory, and compares the two.
 *
 *     round_trip s3://BUCKET    or    round_trip FOLDER */
#include "example.h"

enum {
    SIZE = 256 << 20
};

int main(int argc, char **argv)
{
    require(argc == 2, "usage: round_trip s3://BUCKET | FOLDER");
    char url[4096];
    snprintf(url, sizeof url, "%s/objlane-example.bin", argv[1]);

    objlane_client *client;
    check(objlane_open(NULL, &client));
    check(objlane_make_bucket(client, argv[1]));

    objlane_capability gpu;
    objlane_memory_kind kind = best_memory(client, &gpu);
    printf(gpu.available ? "Using GPU memory: %s\n" : "Using host memory, with no GPU: %s\n",
           gpu.detail);
    void *original = random_bytes(client, SIZE);
    objlane_extent source = {.length = SIZE, .memory = allocate(client, kind, SIZE)};
    objlane_extent destination = {.length = SIZE, .memory = allocate(client, kind, SIZE)};
    copy(client, source.memory, original, SIZE);

    printf("\nAn object, %s\n", url);
    objlane_result result = {.struct_size = sizeof result};
    double start = now();
    check(objlane_put(client, url, &source, 1, NULL, &result));
    print_rate("put", result.bytes, start);

    start = now();
    check(objlane_get(client, url, &destination, 1, NULL, &result));
    print_rate("get", result.bytes, start);

    require_equal(client, destination.memory, original, SIZE);
    printf("  verified  every byte%s\n", result.verified ? ", and the store's checksum" : "");

    check(objlane_remove(client, url, NULL));
    objlane_close(client);
    return 0;
}
