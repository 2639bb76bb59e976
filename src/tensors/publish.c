#include "tensors/publish.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/util.h"
#include "tensors/folder.h"
#include "tensors/index.h"
#include "tensors/location.h"
#include "tensors/request.h"

typedef struct new_shard {
    ol_text name;
    char *url; /* owned */
    bool may_be_stored;
} new_shard;

typedef enum index_state {
    INDEX_UNSENT,
    INDEX_UNCERTAIN,
    INDEX_REFUSED,
    INDEX_STORED
} index_state;

/* It owns all but the client. */
struct ol_publication {
    objlane_client *client;
    ol_kept_request request;
    char *index_url;
    char *stem;
    json_t *replaced; /* the names of the old index's shards */
    ol_text index;
    index_state state;
    size_t count;
    new_shard shards[];
};

static objlane_status locate_index(ol_publication *self, const char *url)
{
    if (ol_location_ends_with(url, OL_SHARD_SUFFIX))
        return ol_fail(OBJLANE_ERR_INVALID,
                       "%s names one file, but shards are saved to a folder or an index",
                       ol_location_label(url).text);
    objlane_status status = ol_location_ends_with(url, ".json") && !ol_location_is_folder(url)
                                ? ol_duplicate(url, &self->index_url)
                                : ol_location_inside(url, OL_USUAL_INDEX, &self->index_url);
    if (status != OBJLANE_OK)
        return status;

    const char *name = ol_location_name(self->index_url);
    const char *suffix = ol_ends_with(name, OL_INDEX_SUFFIX) ? OL_INDEX_SUFFIX : ".json";
    self->stem = strndup(name, strlen(name) - strlen(suffix));
    if (!self->stem)
        return ol_fail_no_memory();
    /* An index could not name shards with these. */
    if (ol_has_control_character(self->stem) || strchr(self->stem, '\\'))
        return ol_fail(OBJLANE_ERR_INVALID, "\"%s\" cannot be the name of an index", name);
    return OBJLANE_OK;
}

static objlane_request access_of(const ol_publication *self)
{
    return (objlane_request){.struct_size = sizeof(objlane_request),
                             .flags = self->request.fields.flags & OBJLANE_REQUESTER_PAYS};
}

/* An old index that cannot be read only means that its shards stay. */
static objlane_status note_replaced(ol_publication *self, ol_index_read *old_index)
{
    ol_pairs weights;
    bool is_read = ol_index_finish(old_index, &weights) == OBJLANE_OK;
    objlane_status status = OBJLANE_OK;
    for (size_t i = 0; is_read && i < weights.count && status == OBJLANE_OK; i++)
        status = ol_names_set(self->replaced, weights.items[i].value, 0);
    ol_pairs_free(&weights);
    return status;
}

static objlane_status name_shards(ol_publication *self, const char *tag)
{
    objlane_status status = OBJLANE_OK;
    for (size_t i = 0; i < self->count && status == OBJLANE_OK; i++) {
        ol_text *name = &self->shards[i].name;
        ol_text_reset(name);
        ol_text_format(name, "%s-%05zu-of-%05zu%s" OL_SHARD_SUFFIX, self->stem, i + 1, self->count,
                       tag);
        status = ol_text_check(name);
    }
    return status;
}

static objlane_status name_shards_uniquely(ol_publication *self)
{
    uint64_t random = 0;
    if (getrandom(&random, sizeof random, 0) != sizeof random)
        return ol_fail_errno(errno, "naming the shards");
    char tag[24];
    (void)snprintf(tag, sizeof tag, "-%016" PRIx64, random);
    return name_shards(self, tag);
}

static bool is_any_name_in(const ol_publication *self, const json_t *names)
{
    for (size_t i = 0; i < self->count; i++) {
        if (json_object_get(names, self->shards[i].name.data))
            return true;
    }
    return false;
}

/* `folder` is NULL if these credentials may not list it. A condition on the index suggests a race
 * with another save, which would see the same names free. */
static objlane_status choose_names(ol_publication *self, const ol_folder *folder,
                                   ol_index_read *old_index)
{
    const objlane_request *request = &self->request.fields;
    bool is_create_only = request->flags & OBJLANE_CREATE_ONLY;
    objlane_status status = note_replaced(self, old_index);
    if (status == OBJLANE_OK && is_create_only && json_object_size(self->replaced) > 0)
        return ol_fail(OBJLANE_ERR_EXISTS, "%s exists already", self->index_url);
    if (status == OBJLANE_OK)
        status = name_shards(self, "");
    if (status == OBJLANE_OK &&
        (!folder || is_create_only || request->if_match || is_any_name_in(self, folder->shards) ||
         is_any_name_in(self, self->replaced)))
        status = name_shards_uniquely(self);
    for (size_t i = 0; i < self->count && status == OBJLANE_OK; i++)
        status =
            ol_location_beside(self->index_url, self->shards[i].name.data, &self->shards[i].url);
    return status;
}

static objlane_status survey(ol_publication *self)
{
    objlane_request request = access_of(self);
    request.customer_key = self->request.fields.customer_key;
    ol_folder folder = {0};
    char *folder_url = NULL;
    ol_index_read old_index;
    objlane_status status = ol_index_start(self->client, self->index_url, &request, &old_index);
    if (status == OBJLANE_OK)
        status = ol_location_beside(self->index_url, "", &folder_url);
    if (status == OBJLANE_OK)
        status = ol_folder_list(self->client, folder_url, &request, &folder);
    if (status == OBJLANE_OK || status == OBJLANE_ERR_DENIED)
        status = choose_names(self, status == OBJLANE_OK ? &folder : NULL, &old_index);
    ol_index_read_free(&old_index);
    ol_folder_free(&folder);
    free(folder_url);
    return status;
}

static objlane_status write_index(ol_publication *self, const ol_layout *layout)
{
    objlane_pair *weights = calloc(layout->count + 1, sizeof *weights);
    if (!weights)
        return ol_fail_no_memory();
    objlane_pair *next = weights;
    for (size_t file = 0; file < layout->file_count; file++) {
        for (size_t i = 0; i < layout->files[file].count; i++)
            *next++ =
                (objlane_pair){layout->files[file].tensors[i].name, self->shards[file].name.data};
    }
    objlane_status status = ol_index_write(weights, layout->count, layout->bytes, &self->index);
    free(weights);
    return status;
}

objlane_status ol_publication_begin(objlane_client *client, const char *url,
                                    const ol_layout *layout, const objlane_request *request,
                                    ol_publication **publication)
{
    ol_publication *self = calloc(1, sizeof *self + layout->file_count * sizeof(new_shard));
    *publication = self;
    if (!self)
        return ol_fail_no_memory();
    self->client = client;
    self->count = layout->file_count;
    self->replaced = json_object();

    objlane_status status =
        self->replaced ? ol_request_keep(request, &self->request) : ol_fail_no_memory();
    if (status == OBJLANE_OK)
        status = locate_index(self, url);
    if (status == OBJLANE_OK)
        status = survey(self);
    return status == OBJLANE_OK ? write_index(self, layout) : status;
}

const char *ol_publication_shard_url(const ol_publication *publication, size_t shard)
{
    return publication->shards[shard].url;
}

void ol_publication_shard_ended(ol_publication *publication, size_t shard, objlane_status status)
{
    publication->shards[shard].may_be_stored =
        status == OBJLANE_OK || status == OBJLANE_ERR_UNCERTAIN;
}

objlane_status ol_publication_start_index(ol_publication *publication,
                                          objlane_operation **operation)
{
    if (publication->state != INDEX_UNSENT)
        return OBJLANE_OK;
    objlane_request request = publication->request.fields;
    request.content_type = "application/json";
    objlane_extent extent = {.length = publication->index.length,
                             .memory = publication->index.data};
    objlane_status status = objlane_start_put(publication->client, publication->index_url, &extent,
                                              1, &request, operation);
    publication->state = status == OBJLANE_OK ? INDEX_UNCERTAIN : INDEX_REFUSED;
    return status;
}

/* After any other failure the store may have taken the index, so both models' shards stay. */
void ol_publication_index_ended(ol_publication *publication, objlane_status status)
{
    if (status == OBJLANE_OK)
        publication->state = INDEX_STORED;
    else if (status == OBJLANE_ERR_DENIED || status == OBJLANE_ERR_EXISTS ||
             status == OBJLANE_ERR_CHANGED)
        publication->state = INDEX_REFUSED;
}

/* Removals stop at the first failure, since each would take as long to fail. */
static void remove_new_shards(const ol_publication *self)
{
    objlane_request request = access_of(self);
    objlane_status status = OBJLANE_OK;
    for (size_t i = 0; i < self->count && status == OBJLANE_OK; i++) {
        if (self->shards[i].may_be_stored)
            status = objlane_remove(self->client, self->shards[i].url, &request);
    }
}

/* A file that is not named after this index may be another model's too, and stays. */
static void remove_replaced_shards(const ol_publication *self)
{
    objlane_request request = access_of(self);
    objlane_status status = OBJLANE_OK;
    for (void *at = json_object_iter(self->replaced); at && status == OBJLANE_OK;
         at = json_object_iter_next(self->replaced, at)) {
        const char *name = json_object_iter_key(at);
        size_t stem_length = 0;
        uint64_t shard_count = 0;
        if (!ol_shard_name_parse(name, &stem_length, &shard_count) ||
            stem_length != strlen(self->stem) || !ol_starts_with(name, self->stem))
            continue;
        char *url = NULL;
        status = ol_location_beside(self->index_url, name, &url);
        if (status == OBJLANE_OK)
            status = objlane_remove(self->client, url, &request);
        free(url);
    }
}

void ol_publication_conclude(ol_publication *publication)
{
    if (!publication)
        return;
    if (publication->state == INDEX_STORED)
        remove_replaced_shards(publication);
    else if (publication->state != INDEX_UNCERTAIN)
        remove_new_shards(publication);

    for (size_t i = 0; i < publication->count; i++) {
        ol_text_free(&publication->shards[i].name);
        free(publication->shards[i].url);
    }
    ol_text_free(&publication->index);
    json_decref(publication->replaced);
    free(publication->stem);
    free(publication->index_url);
    ol_kept_request_free(&publication->request);
    free(publication);
}
