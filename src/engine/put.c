/* A put: which stage is due, and how it ends. */
#include "engine/put.h"

#include <stdlib.h>

#include "engine/route.h"
#include "engine/scheduler.h"

#define LARGEST_SINGLE_PUT (16 * OL_MIB)

void ol_upload_clear(objlane_upload *upload)
{
    for (ol_link *link; upload->equal_part_size && (link = ol_list_pop(&upload->gathering));)
        free(OL_CONTAINER_OF(link, ol_put_task, task.link));
    ol_multipart_free(&upload->multipart);
    ol_error_clear(&upload->failure);
    ol_target_free(&upload->target);
}

/* ---- Stages ---- */

/* One request would replace the old object before its reply shows that the key was ignored. So
 * until the server has confirmed a key, that request may only create the object. Where there is an
 * old one the put goes in parts, which can still be given up. */
static bool must_spare_old(const ol_put *put)
{
    const ol_target *target = &put->upload->target;
    return target->customer_key.count > 0 && !target->endpoint->has_confirmed_key &&
           put->upload->size > 0 && !(target->flags & OBJLANE_CREATE_ONLY) &&
           !put->operation.route->plan_put && !put->has_met_old;
}

static bool fits_one_request(const ol_put *put)
{
    const objlane_upload *upload = put->upload;
    uint64_t most = upload->target.part_size ? put->part_size : LARGEST_SINGLE_PUT;
    return put->role == OL_PUT_WHOLE && ol_upload_store(upload)->has_single_put &&
           upload->size <= most && !(upload->target.if_match && must_spare_old(put));
}

ol_stage ol_put_first_write(const ol_put *put)
{
    if (put->role == OL_PUT_APPEND)
        return OL_STAGE_PARTS;
    if (put->role == OL_PUT_ADVISE)
        return OL_STAGE_DONE;
    bool is_single =
        put->operation.route->plan_put ? put->is_whole_on_route : fits_one_request(put);
    return is_single ? OL_STAGE_SINGLE : OL_STAGE_BEGIN;
}

ol_stage ol_put_stage_after_check(const ol_put *put)
{
    return put->operation.route->plan_put ? OL_STAGE_ROUTE : ol_put_first_write(put);
}

ol_stage ol_put_first_stage(const ol_put *put)
{
    const objlane_upload *upload = put->upload;
    const ol_target *target = &upload->target;
    bool is_conditional = target->if_match || (target->flags & OBJLANE_CREATE_ONLY);
    switch (put->role) {
    case OL_PUT_APPEND:
        return OL_STAGE_PARTS;
    case OL_PUT_COMMIT:
        /* S3 completes no upload that has no parts. */
        return upload->size == 0 && ol_upload_store(upload)->has_single_put ? OL_STAGE_SINGLE
                                                                            : OL_STAGE_COMMIT;
    case OL_PUT_DISCARD:
        return OL_STAGE_ABORT;
    case OL_PUT_ADVISE:
        return ol_put_stage_after_check(put);
    default:
        return is_conditional && ol_upload_store(upload)->may_ignore_conditions
                   ? OL_STAGE_CHECK
                   : ol_put_stage_after_check(put);
    }
}

/* The stage to run now, which follows from the last one's outcome and from the parts. */
static ol_stage due_stage(const ol_put *put)
{
    const objlane_operation *operation = &put->operation;
    ol_stage stage = put->stage;
    if (atomic_load(&operation->is_stopping) && stage != OL_STAGE_DONE && stage != OL_STAGE_AUDIT &&
        !ol_stage_retracts(stage))
        stage = OL_STAGE_ABORT;
    if (stage == OL_STAGE_PARTS && put->parts_stored == put->part_count && put->extra_tasks == 0)
        stage = put->role == OL_PUT_WHOLE || put->role == OL_PUT_COMMIT ? OL_STAGE_COMMIT
                                                                        : OL_STAGE_DONE;
    if (stage == OL_STAGE_ABORT && (put->role == OL_PUT_APPEND || !put->upload->multipart.id))
        return OL_STAGE_DONE;
    return stage;
}

static ol_work peek(const objlane_operation *operation)
{
    const ol_put *put = (const ol_put *)operation;
    if (put->is_step_running)
        return OL_WORK_NONE;
    ol_stage stage = due_stage(put);
    bool reads_memory = stage == OL_STAGE_PARTS || stage == OL_STAGE_SINGLE;
    /* Even a put of no bytes comes after the caller's earlier work. So does the refusal of a
     * create-only put, after which the same memory can be sent elsewhere. */
    bool follows_stream =
        reads_memory || stage == OL_STAGE_COMMIT ||
        (stage != OL_STAGE_ABORT && (put->upload->target.flags & OBJLANE_CREATE_ONLY));
    if (stage == OL_STAGE_DONE || (atomic_load(&operation->awaits_stream) && follows_stream))
        return OL_WORK_NONE;
    if (stage == OL_STAGE_PARTS)
        return put->parts_taken < put->part_count || !ol_list_is_empty(&put->returned)
                   ? OL_WORK_WAITING
                   : OL_WORK_NONE;
    if (operation->running > 0)
        return OL_WORK_NONE;
    return stage >= OL_STAGE_COMMIT && stage != OL_STAGE_SINGLE ? OL_WORK_URGENT : OL_WORK_WAITING;
}

static ol_put_task *take_part(ol_put *put)
{
    if (!ol_list_is_empty(&put->returned))
        return OL_CONTAINER_OF(ol_list_pop(&put->returned), ol_put_task, task.link);
    ol_put_task *part = calloc(1, sizeof *part);
    if (!part)
        return NULL;
    uint64_t start = put->parts_start + put->parts_taken * put->part_size;
    part->write.index = put->first_index + put->parts_taken++;
    bool is_last = put->parts_taken == put->part_count;
    ol_plan *plan = &put->operation.plan;
    part->range = put->upload->equal_part_size
                      ? ol_plan_cursor(plan, start, start + put->part_size)
                      : ol_plan_cut(plan, is_last ? UINT64_MAX : put->part_size, 0);
    /* A single that was refused has counted its progress. */
    uint64_t counted = put->step.reported_bytes;
    part->reported_bytes = counted - ol_min(counted, part->range.position);
    return part;
}

static void describe_write(ol_put *put, ol_put_task *task)
{
    objlane_upload *upload = put->upload;
    ol_write *write = &task->write;
    *write = (ol_write){.upload = &upload->multipart,
                        .index = write->index,
                        .offset = task->range.position,
                        .size = task->range.end - task->range.position,
                        .checksum = upload->sent_checksum,
                        .has_trailer = task->stage == OL_STAGE_PARTS &&
                                       upload->multipart.takes_trailers &&
                                       upload->sent_checksum != OBJLANE_CHECKSUM_NONE,
                        .spares_old = task->stage == OL_STAGE_SINGLE && !upload->target.if_match &&
                                      must_spare_old(put),
                        .result = &put->operation.result};
    if (task->stage == OL_STAGE_BEGIN)
        write->size = upload->expected_size;
    if (task->stage == OL_STAGE_COMMIT) {
        write->size = upload->size;
        write->checksum_value = upload->sum.value;
    }
}

static ol_task *take(objlane_operation *operation)
{
    ol_put *put = (ol_put *)operation;
    const objlane_upload *upload = put->upload;
    ol_stage stage = due_stage(put);
    ol_put_task *task = stage == OL_STAGE_PARTS ? take_part(put) : &put->step;
    if (!task)
        return NULL;
    put->stage = stage;
    put->is_step_running = stage != OL_STAGE_PARTS;
    if (stage == OL_STAGE_SINGLE)
        task->range = (ol_cursor){.piece = operation->plan.pieces, .end = upload->size};
    bool has_bytes = stage == OL_STAGE_PARTS || stage == OL_STAGE_SINGLE;
    task->route = has_bytes ? operation->route : &ol_store_route;
    task->task.kind = stage == OL_STAGE_ROUTE ? operation->route->plan_put : task->route->write;
    if (stage == OL_STAGE_AUDIT)
        task->task.kind = upload->audit;
    if (task->gathered)
        task->task.kind = &ol_put_share;
    task->stage = stage;
    describe_write(put, task);
    return &task->task;
}

/* ---- The operation ---- */

static objlane_status judge_outcome(ol_put *put)
{
    objlane_result *result = &put->operation.result;
    const objlane_upload *upload = put->upload;
    if (put->has_succeeded) {
        result->object_size = upload->size;
        result->checksum = upload->checksum;
        result->checksum_value = upload->sum.value;
        return OBJLANE_OK;
    }
    if (put->exposure.status != OBJLANE_OK)
        return ol_error_take(&put->exposure);
    if (ol_error_raise(&put->doubt) != OBJLANE_OK) {
        ol_error_prefix("outcome unknown: the object is either stored whole or not at all");
        return OBJLANE_ERR_UNCERTAIN;
    }
    return ol_operation_check_wanted(&put->operation);
}

/* Any other failure would say that the key is as it was. */
static objlane_status add_aftermath(ol_put *put)
{
    ol_error *failure = &put->operation.failure;
    bool has_failed = ol_error_take(failure) != OBJLANE_OK;
    objlane_status status =
        ol_fail(OBJLANE_ERR_CORRUPT, "%s; %s", objlane_last_error(), put->aftermath);
    if (has_failed)
        ol_error_keep(failure, status);
    return status;
}

static objlane_status conclude(objlane_operation *operation)
{
    ol_put *put = (ol_put *)operation;
    for (ol_link *link; (link = ol_list_pop(&put->returned));)
        free(OL_CONTAINER_OF(link, ol_put_task, task.link));
    objlane_status status = judge_outcome(put);
    ol_error_clear(&put->doubt);
    return put->aftermath && !put->has_succeeded ? add_aftermath(put) : status;
}

static void release(objlane_operation *operation)
{
    ol_put *put = (ol_put *)operation;
    if (put->upload == &put->own_upload)
        ol_target_unbind(&put->own_upload.target);
}

static void free_own_upload(objlane_operation *operation)
{
    ol_put *put = (ol_put *)operation;
    if (put->upload == &put->own_upload)
        ol_upload_clear(&put->own_upload);
}

void ol_upload_end_append(objlane_upload *upload, objlane_operation *append)
{
    ol_list_remove(&append->append_link);
    ol_error_keep(&upload->failure, ol_error_raise(&append->failure));
    ol_result_add(&upload->totals, &append->result);
}

static void announce(objlane_operation *operation)
{
    ol_put *put = (ol_put *)operation;
    if (put->role == OL_PUT_APPEND)
        ol_upload_end_append(put->upload, operation);
}

static const ol_operation_kind put_kind = {.verb = "put",
                                           .peek = peek,
                                           .take = take,
                                           .conclude = conclude,
                                           .release = release,
                                           .free = free_own_upload,
                                           .announce = announce};

objlane_status ol_put_create(objlane_client *client, ol_put_role role, objlane_upload *upload,
                             ol_put **put)
{
    objlane_operation *operation = NULL;
    objlane_status status = ol_operation_create(client, &put_kind, sizeof(ol_put), &operation);
    if (status != OBJLANE_OK)
        return status;
    ol_put *made = (ol_put *)operation;
    made->role = role;
    made->upload = upload ? upload : &made->own_upload;
    ol_list_init(&made->returned);
    if (upload) {
        ol_operation_aim(operation, &upload->target, OBJLANE_DIRECTION_PUT);
        made->stage = ol_put_first_stage(made);
        if (role == OL_PUT_COMMIT && upload->open_part)
            ol_put_take_open_part(made);
    }
    *put = made;
    return OBJLANE_OK;
}
