#include "tensors/index.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "tensors/header.h"
#include "tensors/location.h"

/* Room that costs nothing until it is written, and that takes most indexes in one request. */
#define USUAL_INDEX_ROOM (4 * OL_MIB)

static bool stays_in_folder(const char *name)
{
    if (ol_has_control_character(name) || strpbrk(name, "\\\xC0"))
        return false;
    for (const char *step = name;; step++) {
        size_t length = strcspn(step, "/");
        if (length == 0 || (length == 2 && ol_starts_with(step, "..")))
            return false;
        step += length;
        if (*step == '\0')
            return true;
    }
}

static json_t *last_member(json_t *object, const char *name)
{
    json_t *found = NULL;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        if (strcmp(ol_json_key(json_object_iter_key(at)), name) == 0)
            found = json_object_iter_value(at);
    }
    return found;
}

objlane_status ol_index_parse(const char *text, size_t length, ol_pairs *weights)
{
    *weights = (ol_pairs){0};
    json_t *root = NULL;
    objlane_status status = ol_json_parse_object(text, length, &root);
    if (status == OBJLANE_OK)
        status = ol_pairs_read(last_member(root, "weight_map"), "weight_map", weights);
    json_decref(root);
    for (size_t i = 0; status == OBJLANE_OK && i < weights->count; i++) {
        char *shard = (char *)weights->items[i].value;
        while (ol_starts_with(shard, "./"))
            memmove(shard, shard + 2, strlen(shard + 2) + 1);
        if (!stays_in_folder(shard))
            status = ol_fail(OBJLANE_ERR_CORRUPT,
                             "the shard \"%s\" is not a file inside the index's folder", shard);
    }
    return status;
}

/* The caller frees *text, even after a failure. */
static objlane_status fetch_whole(objlane_client *client, const char *url,
                                  const objlane_request *request, uint64_t room, char **text,
                                  objlane_result *result)
{
    free(*text);
    *text = malloc(room);
    if (!*text)
        return ol_fail_no_memory();
    objlane_request whole = *request;
    whole.flags |= OBJLANE_WHOLE_OBJECT;
    objlane_extent extent = {.length = room, .memory = *text};
    return objlane_get(client, url, &extent, 1, &whole, result);
}

objlane_status ol_index_fetch(objlane_client *client, const char *url,
                              const objlane_request *request, ol_pairs *weights)
{
    *weights = (ol_pairs){0};
    char *text = NULL;
    objlane_result result = {.struct_size = sizeof result};
    objlane_status status = fetch_whole(client, url, request, USUAL_INDEX_ROOM, &text, &result);
    if (status == OBJLANE_ERR_RANGE)
        status = fetch_whole(client, url, request, OL_HEADER_MAX, &text, &result);
    if (status == OBJLANE_ERR_RANGE)
        status = ol_fail(OBJLANE_ERR_CORRUPT, "it has more than %d bytes", OL_HEADER_MAX);
    else if (status == OBJLANE_OK)
        status = ol_index_parse(text, result.bytes, weights);
    if (status == OBJLANE_ERR_CORRUPT)
        ol_error_prefix("index %s", ol_location_label(url).text);
    free(text);
    return status;
}

objlane_status ol_index_write(const objlane_pair *weights, size_t count, uint64_t total_size,
                              ol_text *text)
{
    ol_text_format(text, "{\"metadata\":{\"total_size\":%" PRIu64 "},\"weight_map\":", total_size);
    ol_pairs_write(text, weights, count);
    ol_text_add(text, "}\n");
    if (text->length > OL_HEADER_MAX)
        return ol_fail(OBJLANE_ERR_INVALID, "the index would exceed %d bytes", OL_HEADER_MAX);
    return ol_text_check(text);
}

bool ol_shard_name_parse(const char *name, size_t *stem_length, uint64_t *shard_count)
{
    if (!ol_ends_with(name, OL_SHARD_SUFFIX))
        return false;
    for (const char *dash = strchr(name, '-'); dash; dash = strchr(dash + 1, '-')) {
        const char *at = dash + 1;
        uint64_t number;
        if (!ol_scan_u64(&at, &number) || !ol_starts_with(at, "-of-"))
            continue;
        at += strlen("-of-");
        if (ol_scan_u64(&at, shard_count) && (*at == '-' || strcmp(at, OL_SHARD_SUFFIX) == 0)) {
            *stem_length = (size_t)(dash - name);
            return true;
        }
    }
    return false;
}
