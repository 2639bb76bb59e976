/* The ceiling of any route through the host: size=N bytes copied from pinned memory to the device.
 */
#include "common/common.h"
#include "common/memory.h"

#include <stdio.h>

int main(int count, char **arguments)
{
    read_arguments(count, arguments);
    device_open();
    uint64_t size = number_setting("size");
    uint64_t piece = smaller(size, 512 * MIB); /* larger than any cache, and quick to pin */
    uint64_t *source = device_allocate_pinned(piece);
    char *memory = device_allocate(size);
    make_data(source, 0, piece);
    puts("{}");

    while (next_run()) {
        timing start = start_timing();
        for (uint64_t done = 0; done < size; done += piece)
            device_write(memory + done, source, smaller(piece, size - done));
        report(size, timing_since(start), "");
    }
    return 0;
}
