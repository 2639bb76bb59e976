#include "engine/gate.h"

#include <sys/prctl.h>

#include "base/thread.h"
#include "engine/scheduler.h"

/* The pause grows with the wait, so the delay that it adds stays a small part of that wait. */
#define SHORTEST_PAUSE (10 * OL_MICROSECOND)
#define LONGEST_PAUSE OL_MILLISECOND
#define PAUSES_PER_WAIT 64

void ol_gate_init(ol_gate *gate, ol_scheduler *scheduler, pthread_mutex_t *lock)
{
    *gate = (ol_gate){.scheduler = scheduler, .lock = lock};
    ol_condition_init(&gate->changed);
    ol_list_init(&gate->arrivals);
}

static bool release_passed(ol_gate *gate, ol_link *watched)
{
    bool has_released = false;
    OL_LIST_EACH (link, watched) {
        objlane_operation *operation = OL_CONTAINER_OF(link, objlane_operation, gate_link);
        objlane_status status =
            atomic_load(&operation->is_stopping) ? OBJLANE_OK : ol_fence_poll(operation->fence);
        if (status == OBJLANE_PENDING)
            continue;
        ol_list_remove(link);
        ol_scheduler_lock(gate->scheduler);
        if (status != OBJLANE_OK)
            ol_scheduler_fail(operation, status);
        atomic_store(&operation->is_gated, false);
        ol_scheduler_update(operation);
        ol_scheduler_unlock(gate->scheduler);
        has_released = true;
    }
    return has_released;
}

/* Waits for the next round, and returns false when the gate closes. */
static bool take_arrivals(ol_gate *gate, ol_link *watched, uint64_t *changed_at)
{
    uint64_t now = ol_now();
    uint64_t pause = ol_clamp((now - *changed_at) / PAUSES_PER_WAIT, SHORTEST_PAUSE, LONGEST_PAUSE);
    pthread_mutex_lock(gate->lock);
    if (ol_list_is_empty(&gate->arrivals) && !gate->is_closing)
        ol_condition_wait(&gate->changed, gate->lock,
                          ol_list_is_empty(watched) ? UINT64_MAX : now + pause);
    for (ol_link *link; (link = ol_list_pop(&gate->arrivals));) {
        ol_list_append(watched, link);
        *changed_at = ol_now();
    }
    bool is_open = !gate->is_closing;
    pthread_mutex_unlock(gate->lock);
    return is_open;
}

static void *watch_fences(void *argument)
{
    ol_gate *gate = argument;
    (void)prctl(PR_SET_TIMERSLACK, SHORTEST_PAUSE);
    ol_link watched;
    ol_list_init(&watched);
    uint64_t changed_at = ol_now();
    while (take_arrivals(gate, &watched, &changed_at)) {
        if (release_passed(gate, &watched))
            changed_at = ol_now();
    }
    return NULL;
}

objlane_status ol_gate_hold(ol_gate *gate, objlane_operation *operation)
{
    if (!gate->has_thread) {
        objlane_status status = ol_thread_start(&gate->thread, "objlane-gate", watch_fences, gate);
        if (status != OBJLANE_OK)
            return status;
        gate->has_thread = true;
    }
    atomic_store(&operation->is_gated, true);
    ol_list_append(&gate->arrivals, &operation->gate_link);
    pthread_cond_signal(&gate->changed);
    return OBJLANE_OK;
}

void ol_gate_close(ol_gate *gate)
{
    pthread_mutex_lock(gate->lock);
    gate->is_closing = true;
    pthread_cond_signal(&gate->changed);
    pthread_mutex_unlock(gate->lock);
    if (gate->has_thread)
        pthread_join(gate->thread, NULL);
    pthread_cond_destroy(&gate->changed);
}
