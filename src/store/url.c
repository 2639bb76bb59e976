#include "store/url.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "base/util.h"

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

enum {
    LONGEST_BUCKET = 255,
    LONGEST_KEY = 1024
};

ol_authority ol_authority_of(const char *url)
{
    const char *separator = strstr(url, "://");
    const char *start = separator ? separator + strlen("://") : url;
    const char *path = start + strcspn(start, "/?#");
    const char *at_sign = memrchr(start, '@', (size_t)(path - start));
    const char *host = at_sign ? at_sign + 1 : start;
    size_t length = (size_t)(path - host);
    size_t host_length = *host == '[' ? strcspn(host, "]") + 1 : strcspn(host, ":");
    return (ol_authority){.user = at_sign ? start : NULL,
                          .user_length = at_sign ? (size_t)(at_sign - start) : 0,
                          .host = host,
                          .host_length = ol_min(host_length, length),
                          .length = length};
}

static objlane_status parse_s3(const char *text, const char *rest, ol_url *url)
{
    size_t bucket_length = strcspn(rest, "/");
    const char *key = rest + bucket_length + (rest[bucket_length] == '/');
    url->scheme = OL_SCHEME_S3;
    url->shown = strdup(text);
    url->bucket = strndup(rest, bucket_length);
    url->key = strdup(key);
    if (!url->shown || !url->bucket || !url->key)
        return ol_fail_no_memory();
    if (bucket_length == 0 && *key)
        return ol_fail(OBJLANE_ERR_INVALID, "%s names no bucket; write s3://bucket/key", text);
    if (strspn(rest, LETTERS_AND_DIGITS "._-") != bucket_length || *rest == '.' ||
        bucket_length > LONGEST_BUCKET)
        return ol_fail(OBJLANE_ERR_INVALID,
                       "%s: a bucket's name is made of letters, digits, '.', '-' and '_'", text);
    if (strlen(key) > LONGEST_KEY)
        return ol_fail(OBJLANE_ERR_INVALID, "%.80s...: a key has at most %d bytes", text,
                       LONGEST_KEY);
    return OBJLANE_OK;
}

static objlane_status parse_http(const char *text, const char *rest, ol_url *url)
{
    ol_authority authority = ol_authority_of(text);
    ol_text shown = {0};
    ol_text_add_bytes(&shown, text, (size_t)(rest - text));
    ol_text_add_bytes(&shown, authority.host, strcspn(authority.host, "?#"));
    url->scheme = OL_SCHEME_HTTP;
    url->shown = shown.data;
    url->key = strdup(text);
    if (shown.failed || !url->key)
        return ol_fail_no_memory();
    if (authority.length == 0)
        return ol_fail(OBJLANE_ERR_INVALID, "%s names no host", url->shown);
    if (ol_has_control_character(text) || strchr(text, ' '))
        return ol_fail(OBJLANE_ERR_INVALID,
                       "%s: spaces and control characters must be percent-encoded", url->shown);
    return OBJLANE_OK;
}

static objlane_status parse_path(const char *text, const char *path, ol_url *url)
{
    url->scheme = OL_SCHEME_FILE;
    url->shown = strdup(text);
    url->key = strdup(path);
    return url->shown && url->key ? OBJLANE_OK : ol_fail_no_memory();
}

static objlane_status parse_file(const char *text, const char *rest, ol_url *url)
{
    const char *path = ol_starts_with(rest, "localhost/") ? rest + strlen("localhost") : rest;
    if (*path != '/')
        return ol_fail(OBJLANE_ERR_INVALID,
                       "%s: a file URL holds an absolute path, as in file:///data/model", text);
    objlane_status status = parse_path(text, path, url);
    /* A '%' that starts no escape shows that the path was pasted in as it is. */
    if (status == OBJLANE_OK && !ol_percent_decode(url->key, false))
        memcpy(url->key, path, strlen(path) + 1);
    return status;
}

static bool is_scheme(const char *text, size_t length, const char *scheme)
{
    return length == strlen(scheme) && strncasecmp(text, scheme, length) == 0;
}

objlane_status ol_url_parse(const char *text, ol_url *url)
{
    *url = (ol_url){0};
    if (!text || !*text)
        return ol_fail(OBJLANE_ERR_INVALID, "the URL is empty");
    size_t length = strspn(text, LETTERS_AND_DIGITS "+-");
    if (length == 0 || !ol_starts_with(text + length, "://"))
        return parse_path(text, text, url);
    const char *rest = text + length + strlen("://");
    if (is_scheme(text, length, "s3"))
        return parse_s3(text, rest, url);
    if (is_scheme(text, length, "http") || is_scheme(text, length, "https"))
        return parse_http(text, rest, url);
    if (is_scheme(text, length, "file"))
        return parse_file(text, rest, url);
    return ol_fail(OBJLANE_ERR_INVALID,
                   "%.*s:// is not supported; use s3://, http(s)://, file:// or a path",
                   (int)length, text);
}

objlane_status ol_url_parse_object(const char *text, ol_url *url)
{
    objlane_status status = ol_url_parse(text, url);
    if (status == OBJLANE_OK && !*url->key)
        return ol_fail(OBJLANE_ERR_INVALID, "%s names no object; write s3://bucket/key", text);
    return status;
}

objlane_status ol_url_check_writable(const ol_url *url)
{
    if (url->scheme == OL_SCHEME_HTTP)
        return ol_fail(OBJLANE_ERR_INVALID, "an http(s) URL is read-only, and cannot be listed; "
                                            "use s3://bucket/key with an endpoint");
    return OBJLANE_OK;
}

void ol_url_free(ol_url *url)
{
    free(url->shown);
    free(url->bucket);
    free(url->key);
    *url = (ol_url){0};
}
