/* Calls the example of docs/tensors.md, and prints each tensor's name and bytes. */
#include "example.h"

objlane_buffer *load(objlane_client *client, void (*use)(const objlane_tensor *, void *memory));

static objlane_client *shared_client;

static void print_tensor(const objlane_tensor *tensor, void *memory)
{
    char text[16] = "";
    require(tensor->size < sizeof text, "the tensor is too large");
    copy(shared_client, text, memory, tensor->size);
    printf("%s %s\n", tensor->name, text);
}

int main(void)
{
    check(objlane_open(NULL, &shared_client));
    objlane_buffer_release(load(shared_client, print_tensor));
    objlane_close(shared_client);
    return 0;
}
