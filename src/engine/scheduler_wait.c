/* Waiting for operations to end. */
#include "base/thread.h"
#include "engine/scheduler_state.h"

/* Threads take the bells in turn, so that an ending does not wake all that wait. */
static unsigned own_bell(void)
{
    static atomic_uint taken;
    static _Thread_local unsigned number;
    if (number == 0)
        number = atomic_fetch_add(&taken, 1) + 1;
    return number % OL_BELLS;
}

static void ask_for_bell(objlane_operation *operation, unsigned bell)
{
    if (!(atomic_load(&operation->bells) >> bell & 1))
        atomic_fetch_or(&operation->bells, UINT64_C(1) << bell);
}

bool ol_scheduler_wait(objlane_operation *operation, uint64_t deadline)
{
    ol_scheduler *scheduler = operation->scheduler;
    unsigned bell = own_bell();
    ask_for_bell(operation, bell);
    pthread_mutex_lock(&scheduler->lock);
    while (!atomic_load(&operation->has_ended) &&
           ol_condition_wait(&scheduler->bells[bell], &scheduler->lock, deadline)) {
    }
    bool has_ended = atomic_load(&operation->has_ended);
    pthread_mutex_unlock(&scheduler->lock);
    return has_ended;
}

uint64_t ol_scheduler_endings(const ol_scheduler *scheduler)
{
    return atomic_load(&scheduler->endings);
}

void ol_scheduler_wait_for_ending(ol_scheduler *scheduler, uint64_t endings,
                                  objlane_operation *const *operations, size_t count,
                                  uint64_t deadline)
{
    unsigned bell = own_bell();
    for (size_t i = 0; i < count; i++) {
        if (operations[i])
            ask_for_bell(operations[i], bell);
    }
    pthread_cond_t *condition = count > 0 ? &scheduler->bells[bell] : &scheduler->any_ended;
    pthread_mutex_lock(&scheduler->lock);
    if (atomic_load(&scheduler->endings) == endings)
        ol_condition_wait(condition, &scheduler->lock, deadline);
    pthread_mutex_unlock(&scheduler->lock);
}
