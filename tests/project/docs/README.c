/* Calls the README's example, and prints what it fetched. */
#include "example.h"

int fetch(void *gpu, size_t size);

int main(void)
{
    objlane_client *client;
    check(objlane_open(NULL, &client));
    char text[sizeof "weights"] = "";
    void *gpu = allocate(client, OBJLANE_MEMORY_DEVICE, sizeof text);
    require(fetch(gpu, sizeof text - 1) == 0, "the example failed");
    copy(client, text, gpu, sizeof text);
    puts(text);
    objlane_close(client);
    return 0;
}
