#include "store/target.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"

#define KNOWN_FLAGS                                                                         \
    (OBJLANE_ALLOW_SHORT | OBJLANE_WHOLE_OBJECT | OBJLANE_CREATE_ONLY | OBJLANE_RECURSIVE | \
     OBJLANE_REQUESTER_PAYS)
#define METADATA_PREFIX "x-amz-meta-"
#define CUSTOMER_PREFIX "x-amz-server-side-encryption-customer-"

enum {
    CUSTOMER_KEY_BYTES = 32
};

static bool is_set(const char *value)
{
    return value && *value;
}

static objlane_status check_value(const char *what, const char *value)
{
    for (const unsigned char *at = (const unsigned char *)value; *at; at++) {
        if (*at < ' ' || *at > '~')
            return ol_fail(OBJLANE_ERR_INVALID, "%s may hold printable ASCII characters only",
                           what);
    }
    return OBJLANE_OK;
}

static objlane_status add_metadata(ol_headers *headers, const objlane_pair *pairs, size_t index)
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
    ol_text name = {0};
    ol_text_format(&name, METADATA_PREFIX "%s", pair->name);
    objlane_status status = ol_text_check(&name);
    if (status == OBJLANE_OK)
        status = check_value(name.data, pair->value);
    if (status == OBJLANE_OK)
        ol_headers_add(headers, name.data, pair->value);
    ol_text_free(&name);
    return status;
}

static objlane_status set_creation_headers(ol_headers *headers, const objlane_request *request)
{
    const char *encryption = request->encryption;
    if (!is_set(encryption) && is_set(request->kms_key_id))
        encryption = "aws:kms";
    const struct {
        const char *what;
        objlane_pair header;
    } options[] = {
        {"the content type", {"content-type", request->content_type}},
        {"the storage class", {"x-amz-storage-class", request->storage_class}},
        {"the encryption", {"x-amz-server-side-encryption", encryption}},
        {"the KMS key id", {"x-amz-server-side-encryption-aws-kms-key-id", request->kms_key_id}},
    };
    objlane_status status = OBJLANE_OK;
    for (size_t i = 0; i < OL_COUNT_OF(options) && status == OBJLANE_OK; i++) {
        if (!is_set(options[i].header.value))
            continue;
        status = check_value(options[i].what, options[i].header.value);
        ol_headers_add(headers, options[i].header.name, options[i].header.value);
    }
    if (request->metadata_count > 0 && !request->metadata)
        return ol_fail(OBJLANE_ERR_INVALID, "metadata is NULL, but metadata_count is not 0");
    for (size_t i = 0; i < request->metadata_count && status == OBJLANE_OK; i++)
        status = add_metadata(headers, request->metadata, i);
    return status == OBJLANE_OK ? ol_text_check(&headers->packed) : status;
}

static objlane_status set_customer_key(ol_headers *headers, const unsigned char *key)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned digest_length = 0;
    if (!EVP_Digest(key, CUSTOMER_KEY_BYTES, digest, &digest_length, EVP_md5(), NULL))
        return ol_fail(OBJLANE_ERR_UNSUPPORTED, "a customer key needs MD5, which OpenSSL refused");
    unsigned char encoded[2 * CUSTOMER_KEY_BYTES];
    ol_headers_add(headers, CUSTOMER_PREFIX "algorithm", "AES256");
    EVP_EncodeBlock(encoded, key, CUSTOMER_KEY_BYTES);
    ol_headers_add(headers, CUSTOMER_PREFIX "key", (const char *)encoded);
    EVP_EncodeBlock(encoded, digest, (int)digest_length);
    ol_headers_add(headers, CUSTOMER_PREFIX "key-md5", (const char *)encoded);
    return ol_text_check(&headers->packed);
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
    if (is_set(request->version_id) && url->scheme != OL_SCHEME_S3)
        return ol_fail(OBJLANE_ERR_INVALID, "only objects in S3 have a version id");
    if (is_set(request->version_id) && ol_has_control_character(request->version_id))
        return ol_fail(OBJLANE_ERR_INVALID, "the version id holds a control character");
    return OBJLANE_OK;
}

objlane_status ol_target_set_options(ol_target *target, const objlane_request *request)
{
    target->flags = request->flags;
    target->checksum = request->checksum;
    target->part_size = request->part_size;
    objlane_status status = check_choices(&target->url, request);
    if (status == OBJLANE_OK && is_set(request->version_id))
        status = ol_duplicate(request->version_id, &target->version_id);
    if (status == OBJLANE_OK && is_set(request->if_match))
        status = set_if_match(target, request->if_match);
    if (status == OBJLANE_OK && request->customer_key)
        status = set_customer_key(&target->customer_key, request->customer_key);
    if (status == OBJLANE_OK)
        status = set_creation_headers(&target->creation_headers, request);
    return status;
}

void ol_target_free(ol_target *target)
{
    ol_url_free(&target->url);
    free(target->version_id);
    free(target->if_match);
    ol_headers_free(&target->customer_key);
    ol_headers_free(&target->creation_headers);
    *target = (ol_target){0};
}
