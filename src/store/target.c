#include "store/target.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "store/redirects.h"
#include "store/store.h"

#define KNOWN_FLAGS                                                                         \
    (OBJLANE_ALLOW_SHORT | OBJLANE_WHOLE_OBJECT | OBJLANE_CREATE_ONLY | OBJLANE_RECURSIVE | \
     OBJLANE_REQUESTER_PAYS | OBJLANE_BROKEN_LINKS | OBJLANE_MORE_FOLLOWS)

static bool is_set(const char *value)
{
    return value && *value;
}

static objlane_status check_value(const char *what, const char *value)
{
    for (const unsigned char *at = (const unsigned char *)value; at && *at; at++) {
        if (*at < ' ' || *at > '~')
            return ol_fail(OBJLANE_ERR_INVALID, "%s may hold printable ASCII characters only",
                           what);
    }
    return OBJLANE_OK;
}

static objlane_status check_metadata(const objlane_pair *pairs, size_t index)
{
    const objlane_pair *pair = &pairs[index];
    if (!pair->name || !pair->value || !ol_is_header_name(pair->name))
        return ol_fail(OBJLANE_ERR_INVALID,
                       "metadata \"%s\" needs a value, and a name without spaces or separators",
                       pair->name ? pair->name : "");
    for (size_t i = 0; i < index; i++) {
        if (strcasecmp(pairs[i].name, pair->name) == 0)
            return ol_fail(OBJLANE_ERR_INVALID, "metadata \"%s\" is given twice", pair->name);
    }
    objlane_status status = check_value("its value", pair->value);
    if (status != OBJLANE_OK)
        ol_error_prefix("metadata \"%s\"", pair->name);
    return status;
}

static objlane_status check_creation(const objlane_request *request)
{
    const objlane_pair options[] = {{"the content type", request->content_type},
                                    {"the storage class", request->storage_class},
                                    {"the encryption", request->encryption},
                                    {"the KMS key id", request->kms_key_id}};
    if (request->metadata_count > 0 && !request->metadata)
        return ol_fail(OBJLANE_ERR_INVALID, "metadata is NULL, but metadata_count is not 0");
    objlane_status status = OBJLANE_OK;
    for (size_t i = 0; i < OL_COUNT_OF(options) && status == OBJLANE_OK; i++)
        status = check_value(options[i].name, options[i].value);
    for (size_t i = 0; i < request->metadata_count && status == OBJLANE_OK; i++)
        status = check_metadata(request->metadata, i);
    return status;
}

static objlane_status set_if_match(ol_target *target, const char *etag)
{
    bool is_bare = !strchr(etag, '"') && strcmp(etag, "*") != 0;
    ol_text quoted = {0};
    ol_text_format(&quoted, is_bare ? "\"%s\"" : "%s", etag);
    target->if_match = quoted.data;
    return quoted.failed ? ol_fail_no_memory() : check_value("an ETag", etag);
}

static objlane_status check_choices(const ol_url *url, const objlane_request *request)
{
    if (request->flags & ~(uint32_t)KNOWN_FLAGS)
        return ol_fail(OBJLANE_ERR_INVALID, "the request has unknown flags");
    if ((unsigned)request->checksum > OBJLANE_CHECKSUM_CRC32)
        return ol_fail(OBJLANE_ERR_INVALID, "the request names an unknown checksum");
    if ((unsigned)request->verify > OBJLANE_VERIFY_OFF)
        return ol_fail(OBJLANE_ERR_INVALID, "the request names an unknown setting of verify");
    if (is_set(request->version_id) && !url->store->has_versions)
        return ol_fail(OBJLANE_ERR_INVALID, "objects in this store have no version id");
    if (is_set(request->version_id) && ol_has_control_character(request->version_id))
        return ol_fail(OBJLANE_ERR_INVALID, "the version id holds a control character");
    return check_creation(request);
}

static objlane_status bind_store(ol_target *target, const objlane_request *request)
{
    ol_text origin = {0};
    objlane_status status = target->url.store->bind(target, request, &origin);
    if (status == OBJLANE_OK && (origin.failed || target->creation_headers.packed.failed ||
                                 target->customer_key.packed.failed))
        status = ol_fail_no_memory();
    if (status == OBJLANE_OK && origin.data)
        status = ol_endpoint_hold(target->client->endpoints, origin.data, &target->endpoint);
    ol_text_free(&origin);
    return status;
}

objlane_status ol_target_bind(ol_target *target, objlane_client *client,
                              const objlane_request *request)
{
    target->client = client;
    target->state = ol_client_state(client, target->url.store);
    target->flags = request->flags;
    target->checksum = request->checksum;
    target->verify = ol_client_verify(client, request);
    target->part_size = request->part_size;
    objlane_status status = check_choices(&target->url, request);
    if (status == OBJLANE_OK && is_set(request->version_id))
        status = ol_duplicate(request->version_id, &target->version_id);
    if (status == OBJLANE_OK && is_set(request->if_match))
        status = set_if_match(target, request->if_match);
    return status == OBJLANE_OK && target->url.store->bind ? bind_store(target, request) : status;
}

void ol_target_unbind(ol_target *target)
{
    if (target->own)
        target->url.store->unbind(target->own);
    ol_redirect_drop(target->redirect);
    ol_endpoint_drop(target->endpoint);
    target->own = NULL;
    target->redirect = NULL;
    target->endpoint = NULL;
}

void ol_target_free(ol_target *target)
{
    ol_target_unbind(target);
    ol_text_free(&target->authorization);
    ol_url_free(&target->url);
    free(target->version_id);
    free(target->if_match);
    ol_headers_free(&target->customer_key);
    ol_headers_free(&target->creation_headers);
    *target = (ol_target){0};
}

objlane_status ol_target_check_etag(const ol_target *target, const char *etag)
{
    const char *wanted = target->if_match;
    if (wanted && strcmp(wanted, "*") != 0 && *etag && !ol_etags_match(wanted, etag))
        return ol_fail(OBJLANE_ERR_CHANGED, "the object has changed: its ETag is %s, not %s", etag,
                       wanted);
    if (strlen(etag) >= sizeof((objlane_result){0}).etag || ol_has_control_character(etag))
        return ol_fail(OBJLANE_ERR_SERVER, "the reply's ETag is malformed or too long");
    return OBJLANE_OK;
}
