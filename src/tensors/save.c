/* A save is one put for each file, gathered from the header and the tensors where they lie. */
#include <stdlib.h>

#include "base/sized.h"
#include "tensors/job.h"
#include "tensors/location.h"
#include "tensors/publish.h"

/* The job's files are the layout's, and then the index. */
typedef struct saving {
    ol_layout layout;
    ol_publication *publication; /* owned; NULL for a single file */
} saving;

static objlane_status note_file(void *state, size_t file, objlane_status status,
                                const objlane_result *result)
{
    (void)result;
    saving *self = state;
    if (file == self->layout.file_count)
        ol_publication_index_ended(self->publication, status);
    else if (self->publication)
        ol_publication_shard_ended(self->publication, file, status);
    return status;
}

static objlane_status start_index(void *state, objlane_tensors_job *job)
{
    saving *self = state;
    if (!self->publication)
        return OBJLANE_OK;
    return ol_publication_start_index(self->publication, ol_job_slot(job, self->layout.file_count));
}

static void conclude(void *state)
{
    saving *self = state;
    ol_publication_conclude(self->publication);
    ol_layout_free(&self->layout);
    free(self);
}

static const ol_job_kind save_kind = {note_file, start_index, conclude};

static objlane_status start_file(objlane_client *client, const char *url,
                                 const ol_layout_file *file, const objlane_request *request,
                                 objlane_operation **operation)
{
    objlane_extent *extents = calloc(file->count + 1, sizeof *extents);
    if (!extents)
        return ol_fail_no_memory();
    extents[0] = (objlane_extent){.length = file->header.length, .memory = file->header.data};
    size_t count = 1;
    uint64_t offset = file->header.length;
    for (size_t i = 0; i < file->count; i++) {
        const objlane_tensor *tensor = &file->tensors[i];
        if (tensor->size > 0)
            extents[count++] = (objlane_extent){offset, tensor->size, (void *)tensor->data};
        offset += tensor->size;
    }
    objlane_status status = objlane_start_put(client, url, extents, count, request, operation);
    free(extents);
    return status;
}

static objlane_status start_shards(objlane_client *client, const char *url, saving *self,
                                   const objlane_request *request, objlane_tensors_job *job)
{
    objlane_status status =
        ol_publication_begin(client, url, &self->layout, request, &self->publication);
    /* The conditions are on the index. */
    objlane_request each = *request;
    each.flags &= ~(uint32_t)OBJLANE_CREATE_ONLY;
    each.if_match = NULL;
    /* An index names only shards that hold a tensor. */
    size_t count = self->layout.count > 0 ? self->layout.file_count : 0;
    for (size_t i = 0; i < count && status == OBJLANE_OK; i++)
        status = start_file(client, ol_publication_shard_url(self->publication, i),
                            &self->layout.files[i], &each, ol_job_slot(job, i));
    return status;
}

static objlane_status start_job(objlane_client *client, const char *url,
                                const objlane_tensor *tensors, size_t count,
                                const objlane_save_options *options, objlane_tensors_job **job)
{
    objlane_request request;
    objlane_status status =
        ol_sized_read(&request, sizeof request, options->request, "objlane_request");
    if (status != OBJLANE_OK)
        return status;
    request.on_end = NULL;
    saving *self = calloc(1, sizeof *self);
    if (!self)
        return ol_fail_no_memory();
    status = ol_layout_plan(tensors, count, options, &self->layout);
    if (status != OBJLANE_OK) {
        conclude(self);
        ol_error_prefix("saving %s", url);
        return status;
    }
    status = ol_job_create(&save_kind, self, self->layout.file_count + 1, job);
    if (status != OBJLANE_OK)
        return status;
    return options->shard_size > 0
               ? start_shards(client, url, self, &request, *job)
               : start_file(client, url, self->layout.files, &request, ol_job_slot(*job, 0));
}

objlane_status objlane_tensors_save(objlane_client *client, const char *url,
                                    const objlane_tensor *tensors, size_t count,
                                    const objlane_save_options *options, objlane_tensors_job **job)
{
    if (job)
        *job = NULL;
    if (!client || !url || (count > 0 && !tensors))
        return ol_fail(OBJLANE_ERR_INVALID, "objlane_tensors_save: an argument is NULL");
    if (ol_location_is_web(url))
        return ol_fail(OBJLANE_ERR_INVALID, "%s is read-only; save to an s3:// URL or a path",
                       ol_location_label(url).text);
    objlane_save_options chosen;
    objlane_status status = ol_sized_read(&chosen, sizeof chosen, options, "objlane_save_options");
    objlane_tensors_job *started = NULL;
    /* Such a file would be taken for a folder or an index, and could not be opened. */
    if (status == OBJLANE_OK && chosen.shard_size == 0 &&
        (ol_location_is_folder(url) || ol_location_ends_with(url, ".json")))
        status = ol_fail(OBJLANE_ERR_INVALID,
                         "%s names a folder or an index; name a file, or give a shard size", url);
    if (status == OBJLANE_OK)
        status = start_job(client, url, tensors, count, &chosen, &started);
    return ol_job_hand_over(started, status, job);
}
