#include "tensors/shard.h"

#include <stdlib.h>
#include <string.h>

#include "base/crc.h"
#include "base/util.h"

/* Enough for about a thousand tensors. */
#define USUAL_HEADER_ROOM (128 * OL_KIB)

/* An index is about 0.03% of a packed BF16 file, and 0.07% of one that shrank to a third. */
#define FILE_BYTES_PER_INDEX_BYTE 1280
#define INDEX_ROOM_FOR_SMALL_TENSORS (64 * OL_KIB)

/* One distant connection would take longer over a large index than over the round trip. */
#define INDEX_PART (512 * OL_KIB)
#define MOST_INDEX_PARTS 16

enum {
    FRONT,
    BACK
};

uint64_t ol_shard_checksum(const char *header, uint64_t length)
{
    return ol_crc_update(OBJLANE_CHECKSUM_CRC64NVME, 0, header, length);
}

void ol_shard_free(ol_shard *shard)
{
    objlane_url_free(shard->url);
    free(shard->etag);
    ol_packed_drop(shard->packed);
    objlane_check_free(shard->check);
    ol_header_free(&shard->header);
}

static void forget_read(ol_probe_read *read)
{
    free(read->bytes);
    free(read->etag);
    *read = (ol_probe_read){0};
}

static objlane_status start_read(ol_probe *self, size_t which, uint64_t offset, uint64_t length)
{
    ol_probe_read *read = &self->reads[which];
    forget_read(read);
    read->bytes = malloc(length);
    if (!read->bytes)
        return ol_fail_no_memory();
    read->end = offset + length;
    objlane_request request = *self->request;
    request.verify = OBJLANE_VERIFY_OFF; /* the header is verified with the file's tensors */
    if (which == FRONT)
        request.flags |= OBJLANE_ALLOW_SHORT;
    else
        request.part_size = ol_max(INDEX_PART, length / MOST_INDEX_PARTS);
    if (self->shard.etag)
        request.if_match = self->shard.etag;
    objlane_extent extent = {offset, length, read->bytes};
    return objlane_start_get(self->client, self->shard.url->text, &extent, 1, &request,
                             &self->operations[which]);
}

objlane_status ol_probe_start(ol_probe *probe, uint64_t stored_size)
{
    uint64_t front = probe->shard.header_guess ? probe->shard.header_guess : USUAL_HEADER_ROOM;
    uint64_t back = ol_min(stored_size / FILE_BYTES_PER_INDEX_BYTE + INDEX_ROOM_FOR_SMALL_TENSORS,
                           ol_min(stored_size, OL_PACKED_MOST_INDEX));
    objlane_status status = start_read(probe, FRONT, 0, front);
    if (status == OBJLANE_OK && stored_size > front)
        status = start_read(probe, BACK, stored_size - back, back);
    return status;
}

static objlane_status parse_header(ol_probe *self, const char *bytes)
{
    ol_shard *shard = &self->shard;
    shard->header_checksum = ol_shard_checksum(bytes, shard->data_start);
    objlane_status status = ol_header_parse(bytes, shard->data_start, shard->size, &shard->header);
    if (status == OBJLANE_OK)
        status = objlane_check_create(self->client, &shard->check);
    self->is_complete = status == OBJLANE_OK;
    return status;
}

/* Either length may be 0. The front starts from 0 again, so that the header is one version even
 * with no ETag. */
static objlane_status read_again(ol_probe *self, uint64_t front, uint64_t back)
{
    if (self->is_exact)
        return ol_fail(OBJLANE_ERR_CHANGED, "it was replaced while being read");
    self->is_exact = true;
    uint64_t size = self->reads[FRONT].file_size;
    objlane_status status = front ? start_read(self, FRONT, 0, front) : OBJLANE_OK;
    return status == OBJLANE_OK && back ? start_read(self, BACK, size - back, back) : status;
}

static objlane_status take_plain(ol_probe *self)
{
    const ol_probe_read *front = &self->reads[FRONT];
    ol_shard *shard = &self->shard;
    shard->size = front->file_size;
    objlane_status status = ol_header_measure(front->bytes, shard->size, &shard->data_start);
    if (status != OBJLANE_OK && ol_ends_with(shard->url->name, OL_PACKED_SUFFIX))
        ol_error_prefix("it is damaged, or is no packed file despite its name");
    if (status != OBJLANE_OK)
        return status;
    return front->length < shard->data_start ? read_again(self, shard->data_start, 0)
                                             : parse_header(self, front->bytes);
}

static bool are_one_version(const ol_probe_read *a, const ol_probe_read *b)
{
    return a->file_size == b->file_size && (!a->etag || !b->etag || strcmp(a->etag, b->etag) == 0);
}

/* Leaves *index NULL if more of the file's end is needed. */
static objlane_status find_index(const ol_probe *self, ol_packed_head head, ol_packed_index **index)
{
    const ol_probe_read *front = &self->reads[FRONT];
    const ol_probe_read *back = front->length == front->file_size ? front : &self->reads[BACK];
    if (back->length == 0 || !are_one_version(front, back))
        return OBJLANE_OK;
    /* An index is usually well below its limit, and one that is cut off fails its checks. */
    bool is_short = back->length < head.back_size;
    head.back_size = ol_min(head.back_size, back->length);
    objlane_status status =
        ol_packed_read_index(&head, back->bytes + back->length - head.back_size, index);
    return status == OBJLANE_ERR_CORRUPT && is_short ? OBJLANE_OK : status;
}

static objlane_status take_packed(ol_probe *self)
{
    const ol_probe_read *front = &self->reads[FRONT];
    ol_packed_head head;
    ol_packed_index *index = NULL;
    objlane_status status = ol_packed_read_head(front->bytes, front->file_size, &head);
    if (status != OBJLANE_OK)
        return status;
    bool has_front = front->length >= head.front_size;
    if (has_front)
        status = ol_packed_check_front(&head, front->bytes);
    if (status == OBJLANE_OK)
        status = find_index(self, head, &index);
    if (status == OBJLANE_OK && has_front && index) {
        ol_shard *shard = &self->shard;
        shard->size = head.header_size + head.data_size;
        shard->data_start = head.header_size;
        status = ol_packed_create(shard->url, &head, front->bytes, index, &shard->packed);
        return status == OBJLANE_OK ? parse_header(self, shard->packed->source.header) : status;
    }
    if (status == OBJLANE_OK)
        status = read_again(self, has_front ? 0 : head.front_size, index ? 0 : head.back_size);
    ol_packed_index_free(index);
    return status;
}

static objlane_status take_replies(ol_probe *self)
{
    const ol_probe_read *front = &self->reads[FRONT];
    if (front->file_size == UINT64_MAX)
        return ol_fail(OBJLANE_ERR_SERVER, "the server does not say how large the file is");
    objlane_status status =
        self->shard.etag ? OBJLANE_OK : ol_duplicate(front->etag, &self->shard.etag);
    if (status != OBJLANE_OK)
        return status;
    return ol_packed_has_magic(front->bytes, front->length) ? take_packed(self) : take_plain(self);
}

static objlane_status collect(ol_probe *self, size_t which)
{
    ol_probe_read *read = &self->reads[which];
    objlane_result result = {.struct_size = sizeof result};
    objlane_status status = objlane_wait(self->operations[which], OBJLANE_FOREVER, &result);
    if (status != OBJLANE_OK && (which == FRONT || self->is_exact))
        return status;
    objlane_operation_free(self->operations[which]);
    self->operations[which] = NULL;
    /* A guess at the end, from a listing, is of no use if the file has changed since. */
    if (status != OBJLANE_OK || (which == BACK && result.object_size != read->end))
        return OBJLANE_OK;
    read->length = result.bytes;
    read->file_size = result.object_size;
    return result.etag[0] && !ol_starts_with(result.etag, "W/")
               ? ol_duplicate(result.etag, &read->etag)
               : OBJLANE_OK;
}

objlane_status ol_probe_advance(ol_probe *probe, size_t read)
{
    objlane_status status = collect(probe, read);
    if (status != OBJLANE_OK || probe->operations[FRONT] || probe->operations[BACK])
        return status;
    status = take_replies(probe);
    if (status != OBJLANE_OK)
        ol_error_prefix("%s", probe->shard.url->shown);
    if (probe->is_complete)
        ol_probe_stop(probe);
    return status;
}

void ol_probe_stop(ol_probe *probe)
{
    for (size_t i = 0; i < OL_PROBE_READS; i++) {
        objlane_operation_free(probe->operations[i]);
        probe->operations[i] = NULL;
        forget_read(&probe->reads[i]);
    }
}
