/* The input is a header's JSON. A header that is accepted is sliced, and written and read again. */
#include <endian.h>

#include "fuzz.h"
#include "tensors/header.h"
#include "tensors/slice.h"

enum {
    MOST_SLICES = 4,
    MOST_RUNS = 256
};

static void check_slice(const objlane_tensor *tensor, uint64_t choice)
{
    objlane_slice slices[MOST_SLICES];
    size_t count = 0;
    for (; count < tensor->rank && count < MOST_SLICES; count++, choice /= 4) {
        uint64_t size = tensor->shape[count];
        slices[count] = (objlane_slice){choice & 1 ? size / 3 : 0, choice & 2 ? size / 2 : size};
    }
    ol_runs runs;
    if (ol_runs_plan(tensor, slices, count, &runs) != OBJLANE_OK || runs.count > MOST_RUNS ||
        runs.length > MOST_RUNS)
        return;
    static char memory[MOST_RUNS * MOST_RUNS];
    objlane_extent extents[MOST_RUNS];
    ol_runs_write(&runs, 0, memory, extents);
    uint64_t end = 0;
    for (size_t i = 0; i < runs.count; i++) {
        require(extents[i].length > 0 && extents[i].offset >= end);
        end = extents[i].offset + extents[i].length;
    }
    require(end <= tensor->size);
}

static void check_accepted(const ol_header *header, uint64_t data_size, uint64_t choice)
{
    objlane_tensor *tensors = calloc(header->count + 1, sizeof *tensors);
    require(tensors != NULL);
    uint64_t end = 0;
    for (size_t i = 0; i < header->count; i++) {
        tensors[i] = header->entries[i].tensor;
        require(header->entries[i].start == end);
        end += tensors[i].size;
        check_slice(&tensors[i], choice);
    }
    require(end == data_size);

    ol_text text = {0};
    ol_header again;
    require(ol_header_write(tensors, header->count, header->metadata.items, header->metadata.count,
                            &text) == OBJLANE_OK);
    require(ol_header_parse(text.data, text.length, text.length + end, &again) == OBJLANE_OK);
    require(again.count == header->count && again.metadata.count == header->metadata.count);
    ol_header_free(&again);
    ol_text_free(&text);
    free(tensors);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    size_t start = OL_HEADER_PREFIX + size;
    char *file = malloc(start);
    require(file != NULL);
    uint64_t length = htole64(size);
    memcpy(file, &length, sizeof length);
    memcpy(file + OL_HEADER_PREFIX, data, size);

    /* With no data, and with as much as the seeds describe. */
    for (uint64_t data_size = 0; data_size <= 48; data_size += 48) {
        uint64_t measured = 0;
        require(ol_header_measure(file, start + data_size, &measured) == OBJLANE_OK);
        require(measured == start);
        ol_header header;
        if (ol_header_parse(file, start, start + data_size, &header) == OBJLANE_OK)
            check_accepted(&header, data_size, size);
        ol_header_free(&header);
    }
    free(file);
    return 0;
}
