/* A load is one get for each file, which leaves the merging and cutting to the engine. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/sized.h"
#include "base/util.h"
#include "tensors/job.h"
#include "tensors/location.h"
#include "tensors/model.h"
#include "tensors/slice.h"

enum {
    ALIGNMENT = 256
};

/* What the job keeps of a file, since the model may be closed before it ends. */
typedef struct reading {
    char *url;    /* owned, as is `header`; NULL in the entry that ends the array */
    char *header; /* the header read again, or NULL */
    uint64_t header_size;
    uint64_t header_checksum;
    uint64_t file_size;
} reading;

/* A checked target. */
typedef struct piece {
    ol_runs runs;
    objlane_tensor_place place;
    objlane_tensor_target *target;
    bool needs_memory;
} piece;

static objlane_status check_same_file(void *state, size_t file, objlane_status status,
                                      const objlane_result *result)
{
    const reading *read = (const reading *)state + file;
    if (status != OBJLANE_OK)
        return status;
    if ((result->object_size != UINT64_MAX && result->object_size != read->file_size) ||
        (read->header &&
         ol_shard_checksum(read->header, read->header_size) != read->header_checksum))
        return ol_fail(OBJLANE_ERR_CHANGED, "%s was replaced after its header was read",
                       ol_location_label(read->url).text);
    return OBJLANE_OK;
}

static void free_readings(void *state)
{
    for (reading *read = state; read->url; read++) {
        free(read->url);
        free(read->header);
    }
    free(state);
}

static const ol_job_kind load_kind = {.file_ended = check_same_file, .conclude = free_readings};

static uint64_t size_of(const piece *self)
{
    return self->runs.count * self->runs.length;
}

static objlane_status plan_piece(const objlane_tensors *model, objlane_tensor_target *target,
                                 size_t position, piece *planned)
{
    const objlane_tensor *tensor = NULL;
    objlane_status status = OBJLANE_OK;
    if (target->name)
        status = objlane_tensors_find(model, target->name, &tensor);
    else if (position < model->info.count)
        tensor = &model->tensors[position];
    else
        status = ol_fail(OBJLANE_ERR_INVALID, "target %zu has no name, and there are %zu tensors",
                         position, model->info.count);
    if (status == OBJLANE_OK)
        status = ol_runs_plan(tensor, target->slices, target->slice_count, &planned->runs);
    if (status != OBJLANE_OK)
        return status;

    planned->place = model->places[tensor - model->tensors];
    planned->target = target;
    planned->needs_memory = !target->memory;
    if (target->memory && target->size != size_of(planned))
        return ol_fail(OBJLANE_ERR_RANGE,
                       "tensor \"%s\" gives %" PRIu64 " bytes, but its target has %" PRIu64,
                       tensor->name, size_of(planned), target->size);
    return OBJLANE_OK;
}

static int by_place(const void *left, const void *right)
{
    const objlane_tensor_place *a = &((const piece *)left)->place;
    const objlane_tensor_place *b = &((const piece *)right)->place;
    if (a->file != b->file)
        return a->file < b->file ? -1 : 1;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static objlane_status provide_memory(objlane_client *client, const piece *pieces, size_t count,
                                     const objlane_load_options *options)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        if (!pieces[i].needs_memory)
            continue;
        if (!options->buffer)
            return ol_fail(OBJLANE_ERR_INVALID,
                           "tensor \"%s\" has no memory, and objlane_load_options.buffer is NULL",
                           pieces[i].runs.tensor->name);
        if (__builtin_add_overflow(total, ol_round_up(size_of(&pieces[i]), ALIGNMENT), &total))
            return ol_fail_no_memory();
    }
    if (total == 0)
        return OBJLANE_OK;

    objlane_buffer_options where = {
        .struct_size = sizeof where, .memory = options->memory, .device = options->device};
    objlane_buffer_info info = {.struct_size = sizeof info};
    objlane_status status = objlane_buffer_allocate(client, total, &where, options->buffer);
    if (status == OBJLANE_OK)
        status = objlane_buffer_describe(*options->buffer, &info);
    char *next = info.data;
    for (size_t i = 0; i < count && status == OBJLANE_OK; i++) {
        if (!pieces[i].needs_memory)
            continue;
        pieces[i].target->memory = next;
        pieces[i].target->size = size_of(&pieces[i]);
        next += ol_round_up(size_of(&pieces[i]), ALIGNMENT);
    }
    return status;
}

static void withdraw_memory(const piece *pieces, size_t count, const objlane_load_options *options)
{
    if (!options->buffer || !*options->buffer)
        return;
    for (size_t i = 0; i < count; i++) {
        if (pieces[i].needs_memory) {
            pieces[i].target->memory = NULL;
            pieces[i].target->size = 0;
        }
    }
    objlane_buffer_release(*options->buffer);
    *options->buffer = NULL;
}

static bool covers_data(const ol_shard *shard, const objlane_extent *extents, size_t count)
{
    uint64_t end = shard->data_start;
    for (size_t i = 0; i < count && extents[i].offset <= end; i++)
        end = ol_max(end, extents[i].offset + extents[i].length);
    return end == shard->size;
}

/* extents[0] is free for the header. Reading that too lets the engine verify a whole file, and
 * stands in for a missing ETag. */
static objlane_status start_get(objlane_client *client, const ol_shard *shard,
                                objlane_extent *extents, size_t count, objlane_request *request,
                                reading *read, objlane_operation **operation)
{
    *read = (reading){.header_size = shard->data_start,
                      .header_checksum = shard->header_checksum,
                      .file_size = shard->size};
    objlane_status status = ol_duplicate(shard->url, &read->url);
    if (status != OBJLANE_OK)
        return status;
    request->if_match = shard->etag;
    if (shard->etag && !covers_data(shard, extents + 1, count - 1))
        return objlane_start_get(client, shard->url, extents + 1, count - 1, request, operation);

    read->header = malloc(shard->data_start);
    if (!read->header)
        return ol_fail_no_memory();
    extents[0] = (objlane_extent){.length = shard->data_start, .memory = read->header};
    return objlane_start_get(client, shard->url, extents, count, request, operation);
}

static objlane_status start_file(const objlane_tensors *model, const piece *pieces, size_t count,
                                 objlane_request *request, reading *read,
                                 objlane_operation **operation)
{
    size_t extent_count = 1;
    for (size_t i = 0; i < count; i++) {
        if (__builtin_add_overflow(extent_count, pieces[i].runs.count, &extent_count))
            return ol_fail_no_memory();
    }
    objlane_extent *extents = calloc(extent_count, sizeof *extents);
    if (!extents)
        return ol_fail_no_memory();
    objlane_extent *next = extents + 1;
    for (size_t i = 0; i < count; i++) {
        ol_runs_write(&pieces[i].runs, pieces[i].place.offset, pieces[i].target->memory, next);
        next += pieces[i].runs.count;
    }
    objlane_status status = start_get(model->client, &model->shards[pieces[0].place.file], extents,
                                      extent_count, request, read, operation);
    free(extents);
    return status;
}

static objlane_status start_job(const objlane_tensors *model, const piece *pieces, size_t count,
                                objlane_request *request, objlane_tensors_job **job)
{
    size_t most_files = ol_min(count, model->shard_count);
    reading *reads = calloc(most_files + 1, sizeof *reads);
    if (!reads)
        return ol_fail_no_memory();
    objlane_status status = ol_job_create(&load_kind, reads, most_files, job);
    for (size_t first = 0, end = 0, file = 0; first < count && status == OBJLANE_OK;
         first = end, file++) {
        while (end < count && pieces[end].place.file == pieces[first].place.file)
            end++;
        status = start_file(model, pieces + first, end - first, request, &reads[file],
                            ol_job_slot(*job, file));
    }
    return status;
}

static objlane_status read_options(const objlane_tensors *model, const objlane_load_options *given,
                                   objlane_load_options *options, objlane_request *request)
{
    objlane_status status = ol_sized_read(options, sizeof *options, given, "objlane_load_options");
    if (status != OBJLANE_OK)
        return status;
    if (options->buffer)
        *options->buffer = NULL;
    objlane_request asked;
    status = ol_sized_read(&asked, sizeof asked, options->request, "objlane_request");
    *request = model->access.fields;
    request->stream = asked.stream;
    request->scope = asked.scope;
    request->part_size = asked.part_size;
    if (asked.checksum == OBJLANE_CHECKSUM_NONE)
        request->checksum = OBJLANE_CHECKSUM_NONE;
    return status;
}

objlane_status objlane_tensors_load(const objlane_tensors *tensors, objlane_tensor_target *targets,
                                    size_t count, const objlane_load_options *options,
                                    objlane_tensors_job **job)
{
    if (job)
        *job = NULL;
    if (!tensors || (count > 0 && !targets))
        return ol_fail(OBJLANE_ERR_INVALID, "objlane_tensors_load: an argument is NULL");
    objlane_load_options chosen;
    objlane_request request;
    objlane_status status = read_options(tensors, options, &chosen, &request);
    if (status != OBJLANE_OK)
        return status;
    piece *pieces = calloc(ol_max(count, 1), sizeof *pieces);
    if (!pieces)
        return ol_fail_no_memory();

    size_t kept = 0; /* a piece with no bytes needs no request */
    for (size_t i = 0; i < count && status == OBJLANE_OK; i++) {
        status = plan_piece(tensors, &targets[i], i, &pieces[kept]);
        kept += status == OBJLANE_OK && size_of(&pieces[kept]) > 0;
    }
    qsort(pieces, kept, sizeof *pieces, by_place);

    objlane_tensors_job *started = NULL;
    if (status == OBJLANE_OK)
        status = provide_memory(tensors->client, pieces, kept, &chosen);
    if (status == OBJLANE_OK)
        status = start_job(tensors, pieces, kept, &request, &started);
    status = ol_job_hand_over(started, status, job);
    if (status != OBJLANE_OK)
        withdraw_memory(pieces, kept, &chosen);
    free(pieces);
    return status;
}
