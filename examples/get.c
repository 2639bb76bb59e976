/* Prints an object of up to 1 MiB:  cc get.c $(pkg-config --cflags --libs objlane) */
#include <objlane.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    static char data[1 << 20]; /* a pointer from cudaMalloc() works just the same */
    objlane_extent extent = {.offset = 0, .length = sizeof data, .memory = data};
    objlane_request request = {.struct_size = sizeof request, .flags = OBJLANE_WHOLE_OBJECT};
    objlane_result result = {.struct_size = sizeof result};
    objlane_client *client = NULL;

    const char *url = argc > 1 ? argv[1] : "";
    if (objlane_open(NULL, &client) || objlane_get(client, url, &extent, 1, &request, &result)) {
        fprintf(stderr, "%s\n", objlane_last_error());
        objlane_close(client);
        return 1;
    }
    fwrite(data, 1, result.bytes, stdout);
    objlane_close(client);
    return 0;
}
