/* Whole and multipart uploads: discarded, or in the bucket "check" compared with the source. */
#include "origin/origin.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ETAG "\"0123456789abcdef0123456789abcdef\""

enum {
    COMPARE_BYTES = 256 * KIB
};

typedef struct part {
    uint64_t upload;
    uint64_t number;
    char *data; /* the part's own, with a NUL behind it */
    uint64_t length;
    struct part *next;
} part;

static pthread_mutex_t parts_lock = PTHREAD_MUTEX_INITIALIZER;
static part *parts; /* of unfinished checked uploads, newest first; under parts_lock */
static atomic_uint_fast64_t equal_bytes;

uint64_t checked_bytes(void)
{
    return equal_bytes;
}

static uint64_t number_parameter(const connection *peer, const char *name)
{
    const char *text = parameter(peer, name);
    return text ? strtoull(text, NULL, 10) : 0;
}

/* Removes the aws-chunked framing in place. False if it is malformed. */
static bool unchunk(part *body)
{
    const char *next = body->data;
    const char *end = body->data + body->length;
    body->length = 0;
    for (;;) {
        uint64_t size = strtoull(next, NULL, 16);
        next = memchr(next, '\n', (size_t)(end - next));
        if (!next || (size > 0 && (end - next < 3 || size > (uint64_t)(end - next - 3))))
            return false;
        if (size == 0)
            return true;
        memmove(body->data + body->length, next + 1, size);
        body->length += size;
        next += size + 3;
    }
}

/* The caller frees the part with free_parts(). */
static part *read_part(connection *peer)
{
    part *body = allocate(1, sizeof *body);
    body->upload = number_parameter(peer, "uploadId");
    body->number = number_parameter(peer, "partNumber");
    body->length = peer->body_length;
    body->data = allocate(body->length + 1, 1);
    read_body(peer, body->data);
    if (!peer->broken && header(peer, "x-amz-decoded-content-length"))
        peer->broken = !unchunk(body);
    return body;
}

static void free_parts(part *list)
{
    for (part *next; list; list = next) {
        next = list->next;
        free(list->data);
        free(list);
    }
}

/* Hands over an upload's parts, oldest first. */
static part *take_parts(uint64_t upload)
{
    part *taken = NULL;
    pthread_mutex_lock(&parts_lock);
    for (part **link = &parts; *link;) {
        part *each = *link;
        if (each->upload == upload) {
            *link = each->next;
            each->next = taken;
            taken = each;
        } else {
            link = &each->next;
        }
    }
    pthread_mutex_unlock(&parts_lock);
    return taken;
}

/* Compares a part with the file from *offset on, and moves *offset past it. */
static bool part_matches(const part *body, int file, uint64_t *offset)
{
    char expected[COMPARE_BYTES];
    for (uint64_t done = 0; done < body->length;) {
        size_t step = smaller(sizeof expected, body->length - done);
        if (pread(file, expected, step, (off_t)*offset) != (ssize_t)step ||
            memcmp(expected, body->data + done, step) != 0)
            return false;
        done += step;
        *offset += step;
    }
    return true;
}

/* Compares the parts that `manifest` lists, or with no manifest the one part, with the source. */
static bool object_matches(const connection *peer, const part *list, const char *manifest)
{
    static const char tag[] = "<PartNumber>";
    int file = open_source(peer, "");
    if (file < 0)
        return false;
    uint64_t offset = 0;
    bool equal = manifest || part_matches(list, file, &offset);
    while (equal && manifest && (manifest = strstr(manifest, tag))) {
        manifest += strlen(tag);
        uint64_t number = strtoull(manifest, NULL, 10);
        const part *latest = NULL;
        for (const part *each = list; each; each = each->next)
            latest = each->number == number ? each : latest;
        equal = latest && part_matches(latest, file, &offset);
    }
    struct stat status;
    equal = equal && fstat(file, &status) == 0 && (uint64_t)status.st_size == offset;
    close(file);
    if (equal)
        equal_bytes += offset;
    return equal;
}

/* Reads the body of a PUT or of a completion. False if it ends an object with the wrong bytes. */
static bool check_body(connection *peer)
{
    part *body = read_part(peer);
    if (!peer->broken && body->number) {
        pthread_mutex_lock(&parts_lock);
        body->next = parts;
        parts = body;
        pthread_mutex_unlock(&parts_lock);
        return true;
    }
    bool equal = !peer->broken;
    if (equal && body->upload) {
        body->next = take_parts(body->upload);
        equal = object_matches(peer, body->next, body->data);
    } else if (equal) {
        equal = object_matches(peer, body, NULL);
    }
    free_parts(body);
    return equal;
}

static void create_upload(connection *peer)
{
    static atomic_uint_fast64_t uploads;
    const char *algorithm = header(peer, "x-amz-checksum-algorithm");
    char *headers = algorithm ? text_of("x-amz-checksum-algorithm: %.*s\r\n"
                                        "x-amz-checksum-type: FULL_OBJECT\r\n",
                                        (int)strcspn(algorithm, "\r"), algorithm)
                              : NULL;
    char *body = text_of("<InitiateMultipartUploadResult><UploadId>%" PRIu64
                         "</UploadId></InitiateMultipartUploadResult>",
                         (uint64_t)++uploads);
    reply(peer, 200, headers ? headers : "", body);
    free(body);
    free(headers);
}

void serve_upload(connection *peer)
{
    bool creates = parameter(peer, "uploads");
    bool aborts = strcmp(peer->method, "DELETE") == 0;
    bool equal = true;
    if (strcmp(peer->bucket, "check") == 0 && !creates && !aborts)
        equal = check_body(peer);
    else
        read_body(peer, NULL);

    if (!equal) {
        reply_error(peer, 400, "BadDigest");
    } else if (creates) {
        create_upload(peer);
    } else if (aborts) {
        free_parts(take_parts(number_parameter(peer, "uploadId")));
        reply(peer, 204, "", "");
    } else if (strcmp(peer->method, "POST") == 0) {
        reply(peer, 200, "",
              "<CompleteMultipartUploadResult><ETag>" ETAG
              "</ETag></CompleteMultipartUploadResult>");
    } else {
        reply(peer, 200, "ETag: " ETAG "\r\n", "");
    }
}
