/* Calls the example of docs/rdma.md with RDMA off. Real tokens are tested in the guest. */
#include "example.h"

bool get_by_rdma(objlane_client *client, void *memory, size_t size);

bool send_get(const char *token)
{
    return token != NULL;
}

int main(void)
{
    objlane_options options = {.struct_size = sizeof options, .rdma = OBJLANE_RDMA_OFF};
    objlane_client *client;
    check(objlane_open(&options, &client));
    char memory[4096];
    puts(get_by_rdma(client, memory, sizeof memory) ? "RDMA" : "HTTP");
    objlane_close(client);
    return 0;
}
