/* Calls the example of docs/device.md, with a copy for its kernel. */
#include "example.h"

void transform(objlane_client *client, void *stream, size_t size, objlane_operation **put);

static objlane_client *shared_client;

void launch_kernel(void *in, void *out, size_t size, void *stream)
{
    objlane_copy_options options = {.struct_size = sizeof options, .stream = stream};
    check(objlane_copy(shared_client, &(objlane_span){out, size}, 1, &(objlane_span){in, size}, 1,
                       &options, NULL));
}

int main(void)
{
    check(objlane_open(NULL, &shared_client));
    objlane_operation *put;
    transform(shared_client, NULL, strlen("input"), &put);
    check(objlane_wait(put, OBJLANE_FOREVER, NULL));
    objlane_operation_free(put);
    objlane_close(shared_client);
    return 0;
}
