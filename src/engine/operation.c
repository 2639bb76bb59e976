#include "engine/operation.h"

#include <stdlib.h>

#include "base/interrupt.h"
#include "base/sized.h"
#include "base/thread.h"
#include "device/buffers.h"
#include "device/scope.h"
#include "engine/route.h"
#include "engine/scheduler.h"

objlane_status ol_operation_create(objlane_client *client, const ol_operation_kind *kind,
                                   size_t size, objlane_operation **operation)
{
    objlane_status status = ol_client_check(client);
    if (status != OBJLANE_OK)
        return status;
    objlane_operation *made = calloc(1, size);
    if (!made)
        return ol_fail_no_memory();
    made->kind = kind;
    made->client = client;
    made->scheduler = ol_scheduler_retain(client->scheduler);
    made->fork_generation = client->fork_generation;
    made->route = &ol_store_route;
    made->result.object_size = OL_UNKNOWN_SIZE;
    made->result.checksum = OBJLANE_CHECKSUM_NONE;
    ol_list_init(&made->member_link);
    ol_list_init(&made->queue_link);
    ol_list_init(&made->watcher_link);
    *operation = made;
    return OBJLANE_OK;
}

objlane_status ol_operation_begin(objlane_operation **operation, const objlane_request *request,
                                  objlane_request *options)
{
    if (!operation)
        return ol_fail(OBJLANE_ERR_INVALID, "the place for the operation is NULL");
    *operation = NULL;
    return ol_sized_read(options, sizeof *options, request, "objlane_request");
}

objlane_status ol_operation_begin_waiting(objlane_operation **operation,
                                          const objlane_request *request, objlane_request *options)
{
    objlane_status status = ol_operation_begin(operation, request, options);
    return status == OBJLANE_OK ? ol_interrupt_check(options->interrupt) : status;
}

void ol_operation_aim(objlane_operation *operation, const ol_target *target,
                      objlane_direction direction)
{
    operation->target = target;
    operation->direction = direction;
    operation->queue = target->endpoint ? &target->endpoint->queues[direction]
                                        : ol_scheduler_local_queue(operation->scheduler);
}

objlane_status ol_operation_bind(objlane_operation *operation, const objlane_request *request,
                                 objlane_direction direction)
{
    objlane_status status = ol_target_bind(&operation->own_target, operation->client, request);
    ol_operation_aim(operation, &operation->own_target, direction);
    return status;
}

static objlane_status hold_buffers(objlane_operation *operation, bool writes_memory)
{
    const ol_plan *plan = &operation->plan;
    for (size_t i = 0; i < plan->count; i++) {
        objlane_buffer *buffer = NULL;
        objlane_status status = ol_buffers_hold(operation->client->buffers, plan->pieces[i].memory,
                                                plan->pieces[i].length, writes_memory, &buffer);
        if (status != OBJLANE_OK)
            return status;
        if (!buffer)
            continue;
        if (!operation->buffers)
            operation->buffers = calloc(plan->count - i, sizeof(objlane_buffer *));
        if (!operation->buffers) {
            ol_buffer_drop(buffer);
            return ol_fail_no_memory();
        }
        operation->buffers[operation->buffer_count++] = buffer;
    }
    return OBJLANE_OK;
}

static objlane_status follow_stream(objlane_operation *operation, const objlane_request *request)
{
    void *stream = request->stream;
    int device = operation->plan.device;
    if (request->scope && request->stream)
        return ol_fail(OBJLANE_ERR_INVALID, "the request has both a stream and a scope");
    if (request->scope) {
        objlane_status status = ol_scope_hold(request->scope, operation->client, &stream, &device);
        if (status != OBJLANE_OK)
            return status;
        operation->scope = request->scope;
    }
    return stream ? ol_fence_record(stream, device, &operation->fence) : OBJLANE_OK;
}

objlane_status ol_operation_attach(objlane_operation *operation, const objlane_extent *extents,
                                   size_t count, bool writes_memory, const objlane_request *request)
{
    operation->on_end = request->on_end;
    operation->on_end_context = request->on_end_context;
    objlane_status status = ol_plan_make(extents, count, &operation->plan);
    atomic_store(&operation->bytes_total, operation->plan.bytes);
    if (status == OBJLANE_OK)
        status = hold_buffers(operation, writes_memory);
    return status == OBJLANE_OK ? follow_stream(operation, request) : status;
}

static void let_go(objlane_operation *operation)
{
    if (operation->kind->release)
        operation->kind->release(operation);
    ol_fence_free(operation->fence);
    while (operation->buffer_count > 0)
        ol_buffer_drop(operation->buffers[--operation->buffer_count]);
    free(operation->buffers);
    ol_scope_drop(operation->scope);
    ol_target_unbind(&operation->own_target);
}

/* What the caller's thread allocated is freed only here. glibc would keep it for the I/O thread
 * that freed it, and all of them would then queue with the caller for the lock of its heap. That
 * costs small objects about a quarter of their rate on many cores. */
static void destroy(objlane_operation *operation)
{
    if (operation->kind->free)
        operation->kind->free(operation);
    ol_plan_free(&operation->plan);
    ol_target_free(&operation->own_target);
    ol_scheduler_release(operation->scheduler);
    ol_error_clear(&operation->failure);
    free(operation);
}

void ol_operation_explain(const objlane_operation *operation)
{
    if (operation->target)
        ol_error_prefix("%s %s", operation->kind->verb, operation->target->url.shown);
}

objlane_status ol_operation_discard(objlane_operation *operation, objlane_status status)
{
    if (operation) {
        ol_operation_explain(operation);
        let_go(operation);
        destroy(operation);
    }
    return status;
}

void ol_operation_conclude(objlane_operation *operation)
{
    objlane_status status = operation->kind->conclude(operation);
    if (status != OBJLANE_OK) {
        ol_operation_explain(operation);
        ol_error_keep(&operation->failure, status);
    }
    let_go(operation);
}

void ol_result_add(objlane_result *total, const objlane_result *more)
{
    total->bytes += more->bytes;
    total->host_bytes += more->host_bytes;
    total->staged_bytes += more->staged_bytes;
    total->rdma_bytes += more->rdma_bytes;
    if (!*total->fallback)
        ol_copy_string(total->fallback, sizeof total->fallback, more->fallback);
}

static bool is_inherited(const objlane_operation *operation)
{
    return operation->fork_generation != ol_fork_generation();
}

static objlane_status check_handle(const objlane_operation *operation)
{
    if (!operation)
        return ol_fail(OBJLANE_ERR_INVALID, "the operation is NULL");
    if (is_inherited(operation))
        return ol_fail(OBJLANE_ERR_FORKED, "the operation belongs to the parent process");
    return OBJLANE_OK;
}

static bool await_end(objlane_operation *operation, int timeout_ms)
{
    /* One that has ended needs the lock only to know that its callback has returned. */
    if (atomic_load(&operation->has_ended))
        return !operation->on_end || ol_scheduler_wait(operation, UINT64_MAX);
    return timeout_ms != 0 && ol_scheduler_wait(operation, ol_deadline_after(timeout_ms));
}

objlane_status objlane_wait(objlane_operation *operation, int timeout_ms, objlane_result *result)
{
    objlane_status status = check_handle(operation);
    if (status == OBJLANE_OK)
        status = ol_sized_check(result, "objlane_result");
    if (status != OBJLANE_OK)
        return status;
    if (!await_end(operation, timeout_ms))
        return OBJLANE_PENDING;
    ol_sized_write(result, &operation->result, sizeof operation->result);
    return ol_error_raise(&operation->failure);
}

static bool find_ended(objlane_operation *const *operations, size_t count, size_t *index)
{
    for (size_t i = 0; i < count; i++) {
        if (operations[i] && atomic_load(&operations[i]->has_ended)) {
            *index = i;
            return true;
        }
    }
    return false;
}

static objlane_status common_scheduler(objlane_operation *const *operations, size_t count,
                                       ol_scheduler **scheduler)
{
    const objlane_operation *first = NULL;
    for (size_t i = 0; operations && i < count; i++) {
        if (!first)
            first = operations[i];
        else if (operations[i] && operations[i]->scheduler != first->scheduler)
            return ol_fail(OBJLANE_ERR_INVALID, "the operations belong to different clients");
    }
    if (!first)
        return ol_fail(OBJLANE_ERR_INVALID, "there is no operation to wait for");
    *scheduler = first->scheduler;
    return check_handle(first);
}

objlane_status objlane_wait_any(objlane_operation *const *operations, size_t count, int timeout_ms,
                                size_t *index)
{
    if (!index)
        return ol_fail(OBJLANE_ERR_INVALID, "the place for the index is NULL");
    ol_scheduler *scheduler = NULL;
    objlane_status status = common_scheduler(operations, count, &scheduler);
    if (status != OBJLANE_OK)
        return status;
    uint64_t deadline = ol_deadline_after(timeout_ms);
    for (;;) {
        uint64_t endings = ol_scheduler_endings(scheduler);
        if (find_ended(operations, count, index))
            return OBJLANE_OK;
        if (ol_now() >= deadline)
            return OBJLANE_PENDING;
        ol_scheduler_wait_for_ending(scheduler, endings, operations, count, deadline);
    }
}

void objlane_progress(const objlane_operation *operation, uint64_t *done, uint64_t *total)
{
    if (done)
        *done = operation ? atomic_load(&operation->bytes_done) : 0;
    if (total)
        *total = operation ? atomic_load(&operation->bytes_total) : 0;
}

void objlane_cancel(objlane_operation *operation)
{
    if (!operation || is_inherited(operation) || atomic_load(&operation->has_ended))
        return;
    ol_scheduler_lock(operation->scheduler);
    ol_scheduler_stop(operation);
    ol_scheduler_unlock(operation->scheduler);
}

void objlane_operation_free(objlane_operation *operation)
{
    /* In a child, the locks are as fork() found them, so the handle is left alone. */
    if (!operation || is_inherited(operation))
        return;
    objlane_cancel(operation);
    ol_scheduler_wait(operation, UINT64_MAX);
    destroy(operation);
}

objlane_status ol_operation_await(objlane_operation *operation, const objlane_request *request,
                                  objlane_result *result)
{
    objlane_request options = {0};
    (void)ol_sized_read(&options, sizeof options, request, "objlane_request");
    do {
        if (ol_interrupt_check(options.interrupt) != OBJLANE_OK)
            objlane_cancel(operation);
    } while (!await_end(operation, ol_interrupt_timeout_ms(options.interrupt)));
    return objlane_wait(operation, OBJLANE_FOREVER, result);
}

objlane_status ol_operation_finish(objlane_operation *operation, const objlane_request *request,
                                   objlane_result *result)
{
    objlane_status status = ol_operation_await(operation, request, result);
    objlane_operation_free(operation);
    return status;
}
