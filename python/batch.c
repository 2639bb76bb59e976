/* Starts, collects and frees many operations in one call, since a call from Python costs more than
 * an operation's start. The arrays are the caller's, and a NULL operation was never started. */
#include <string.h>

#include "objlane.h"

/* Python makes and reads these three with its struct module. */
typedef struct transfer {
    uint64_t extent_count;
    uint64_t flags; /* besides the request's */
    void *stream;
} transfer;

typedef struct block {
    uint64_t number;
    uint64_t offset;
} block;

typedef struct outcome {
    uint64_t bytes;
    uint64_t host_bytes;
    uint64_t staged_bytes;
    uint64_t rdma_bytes;
    uint64_t object_size;
    uint64_t checksum_value;
    uint32_t checksum;
    bool verified;
} outcome;

/* The most text for one outcome. */
enum {
    TEXT_ROOM = 4096
};
_Static_assert(sizeof(objlane_result) <= TEXT_ROOM, "a result's strings must fit");

/* Starts the transfers from *next on, and leaves *next at the first that is refused, or at `count`.
 * Their URLs follow each other, each with its null, and so do their extents. */
OBJLANE_API objlane_status objlane_batch_start(objlane_client *client, bool is_put, const char *url,
                                               const transfer *transfers, size_t count,
                                               const objlane_extent *extents,
                                               const objlane_request *request,
                                               objlane_operation **operations, size_t *next)
{
    objlane_request own = *request;
    for (size_t i = 0; i < count; i++) {
        if (i == *next) {
            own.flags = request->flags | (uint32_t)transfers[i].flags;
            own.stream = transfers[i].stream;
            objlane_status status = (is_put ? objlane_start_put : objlane_start_get)(
                client, url, extents, transfers[i].extent_count, &own, &operations[i]);
            if (status != OBJLANE_OK)
                return status;
            ++*next;
        }
        url += strlen(url) + 1;
        extents += transfers[i].extent_count;
    }
    return OBJLANE_OK;
}

/* Writes the extents of `count` blocks of a paged cache, given those of block 0 at offset 0. A
 * piece of the next block follows the same piece of this one in memory. */
OBJLANE_API void objlane_batch_lay_out(const objlane_extent *pieces, size_t piece_count,
                                       const block *blocks, size_t count, objlane_extent *extents)
{
    for (const block *each = blocks; each < blocks + count; each++) {
        for (const objlane_extent *piece = pieces; piece < pieces + piece_count; piece++)
            *extents++ = (objlane_extent){each->offset + piece->offset, piece->length,
                                          (char *)piece->memory + each->number * piece->length};
    }
}

/* Returns whether all have ended. It waits only for the last that has not, which is likely to end
 * last, so that the thread is woken seldom. */
OBJLANE_API bool objlane_batch_wait(objlane_operation *const *operations, size_t count,
                                    int timeout_ms)
{
    for (size_t i = count; i-- > 0;) {
        if (!operations[i] || objlane_wait(operations[i], 0, NULL) != OBJLANE_PENDING)
            continue;
        if (objlane_wait(operations[i], timeout_ms, NULL) == OBJLANE_PENDING)
            return false;
        timeout_ms = 0;
    }
    return true;
}

static char *append(char *end, const char *text, size_t room)
{
    size_t length = strnlen(text, room - 1);
    memcpy(end, text, length);
    end[length] = '\0';
    return end + length + 1;
}

static char *read_failure(const objlane_result *result, outcome *read, char *text)
{
    *read = (outcome){.object_size = result->object_size};
    text = append(text, result->etag, sizeof result->etag);
    text = append(text, "", 1);
    return append(text, objlane_last_error(), TEXT_ROOM - sizeof result->etag - 1);
}

static char *read_result(const objlane_result *result, outcome *read, char *text)
{
    *read = (outcome){.bytes = result->bytes,
                      .host_bytes = result->host_bytes,
                      .staged_bytes = result->staged_bytes,
                      .rdma_bytes = result->rdma_bytes,
                      .object_size = result->object_size,
                      .verified = result->verified,
                      .checksum = result->checksum,
                      .checksum_value = result->checksum_value};
    text = append(text, result->etag, sizeof result->etag);
    text = append(text, result->version_id, sizeof result->version_id);
    return append(text, result->fallback, sizeof result->fallback);
}

/* Reads as many ended operations as `text` has room for, and returns how many. Each adds three
 * strings to it: its ETag, its version, and its fallback or its error. Of a failure's outcome only
 * the object's size is set. *text_size is the room, and then what was used. */
OBJLANE_API size_t objlane_batch_read(objlane_operation *const *operations, size_t count,
                                      objlane_status *statuses, outcome *outcomes, char *text,
                                      size_t *text_size)
{
    objlane_result result = {.struct_size = sizeof result};
    char *end = text;
    size_t done = 0;
    for (; done < count && (size_t)(end - text) + TEXT_ROOM <= *text_size; done++) {
        /* For an operation that was never started. */
        result.object_size = UINT64_MAX;
        *result.etag = '\0';
        statuses[done] = objlane_wait(operations[done], 0, &result);
        end = statuses[done] == OBJLANE_OK ? read_result(&result, &outcomes[done], end)
                                           : read_failure(&result, &outcomes[done], end);
    }
    *text_size = (size_t)(end - text);
    return done;
}

OBJLANE_API void objlane_batch_cancel(objlane_operation *const *operations, size_t count)
{
    for (size_t i = 0; i < count; i++)
        objlane_cancel(operations[i]);
}

/* Leaves NULL in the place of each. */
OBJLANE_API void objlane_batch_free(objlane_operation **operations, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        objlane_operation_free(operations[i]);
        operations[i] = NULL;
    }
}
