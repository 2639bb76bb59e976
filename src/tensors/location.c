#include "tensors/location.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

bool ol_location_is_web(const char *url)
{
    return ol_starts_with_any_case(url, "http://") || ol_starts_with_any_case(url, "https://");
}

bool ol_location_is_remote(const char *url)
{
    return ol_location_is_web(url) || ol_starts_with_any_case(url, "s3://");
}

static size_t length_without_query(const char *url)
{
    return strcspn(url, ol_location_is_web(url) ? "?#" : "");
}

ol_label ol_location_label(const char *url)
{
    int scheme_length = 0;
    const char *rest = url;
    if (ol_location_is_web(url)) {
        rest = strchr(url, '/') + strlen("//");
        scheme_length = (int)(rest - url);
        const char *at_sign = memrchr(rest, '@', strcspn(rest, "/?#"));
        rest = at_sign ? at_sign + 1 : rest;
    }
    ol_label label;
    (void)snprintf(label.text, sizeof label.text, "%.*s%.*s", scheme_length, url,
                   (int)(url + length_without_query(url) - rest), rest);
    return label;
}

bool ol_location_ends_with(const char *url, const char *suffix)
{
    size_t length = length_without_query(url);
    return length >= strlen(suffix) && ol_starts_with(url + length - strlen(suffix), suffix);
}

bool ol_location_is_folder(const char *url)
{
    return ol_location_ends_with(url, "/") ||
           (ol_starts_with_any_case(url, "s3://") && !strchr(url + strlen("s3://"), '/'));
}

static objlane_status join(const char *url, size_t kept, const char *separator, const char *name,
                           char **joined)
{
    ol_text text = {0};
    ol_text_add_bytes(&text, url, kept);
    ol_text_add(&text, separator);
    if (ol_location_is_web(url) || ol_starts_with_any_case(url, "file://"))
        ol_text_add_encoded(&text, name, true);
    else
        ol_text_add(&text, name);
    /* A token in the query may be good for the whole folder. */
    ol_text_add(&text, url + length_without_query(url));

    objlane_status status = ol_text_check(&text);
    if (status != OBJLANE_OK)
        ol_text_free(&text);
    *joined = text.data;
    return status;
}

objlane_status ol_location_inside(const char *folder, const char *name, char **joined)
{
    return join(folder, length_without_query(folder), ol_location_ends_with(folder, "/") ? "" : "/",
                name, joined);
}

objlane_status ol_location_beside(const char *file, const char *name, char **joined)
{
    const char *slash = memrchr(file, '/', length_without_query(file));
    return slash ? join(file, (size_t)(slash - file), "/", name, joined)
                 : join(file, 0, "./", name, joined);
}

const char *ol_location_name(const char *url)
{
    const char *slash = strrchr(url, '/');
    return slash ? slash + 1 : url;
}
