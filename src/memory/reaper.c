#include "memory/reaper.h"

#include "base/thread.h"

#define SHORTEST_PAUSE (100 * OL_MICROSECOND)
#define LONGEST_PAUSE (2 * OL_MILLISECOND)

void ol_reaper_init(ol_reaper *reaper)
{
    *reaper = (ol_reaper){0};
    pthread_mutex_init(&reaper->lock, NULL);
    ol_condition_init(&reaper->changed);
    ol_list_init(&reaper->posted);
}

/* Returns how many ran. A fence that reports a failure counts as passed: that GPU has stopped. */
static size_t run_ready(ol_link *waiting)
{
    size_t count = 0;
    const void *behind = NULL; /* a stream's later fences cannot have passed before this one */
    OL_LIST_EACH (link, waiting) {
        ol_chore *chore = OL_CONTAINER_OF(link, ol_chore, link);
        if (chore->fence &&
            (chore->stream == behind || ol_fence_poll(chore->fence) == OBJLANE_PENDING)) {
            behind = chore->stream;
            continue;
        }
        ol_list_remove(link);
        ol_fence_free(chore->fence);
        chore->fence = NULL;
        chore->run(chore);
        count++;
    }
    return count;
}

static void *reap(void *argument)
{
    ol_reaper *reaper = argument;
    uint64_t pause = SHORTEST_PAUSE;
    ol_link waiting;
    ol_list_init(&waiting);
    pthread_mutex_lock(&reaper->lock);
    while (!reaper->is_stopping) {
        for (ol_link *link; (link = ol_list_pop(&reaper->posted));)
            ol_list_append(&waiting, link);
        pthread_mutex_unlock(&reaper->lock);
        size_t count = run_ready(&waiting);
        pause = count > 0 ? SHORTEST_PAUSE : ol_min(2 * pause, LONGEST_PAUSE);
        pthread_mutex_lock(&reaper->lock);
        reaper->unfinished -= count;
        if (reaper->unfinished == 0)
            pthread_cond_broadcast(&reaper->changed);
        if (ol_list_is_empty(&reaper->posted) && !reaper->is_stopping)
            (void)ol_condition_wait(&reaper->changed, &reaper->lock,
                                    reaper->unfinished > 0 ? ol_now() + pause : UINT64_MAX);
    }
    pthread_mutex_unlock(&reaper->lock);
    return NULL;
}

objlane_status ol_reaper_start(ol_reaper *reaper)
{
    objlane_status status = OBJLANE_OK;
    pthread_mutex_lock(&reaper->lock);
    if (!reaper->is_started)
        status = ol_thread_start(&reaper->thread, "objlane-reaper", reap, reaper);
    reaper->is_started = status == OBJLANE_OK;
    pthread_mutex_unlock(&reaper->lock);
    return status;
}

void ol_reaper_post(ol_reaper *reaper, ol_chore *chore)
{
    pthread_mutex_lock(&reaper->lock);
    ol_list_append(&reaper->posted, &chore->link);
    /* With chores in hand it wakes soon anyway. */
    if (reaper->unfinished++ == 0)
        pthread_cond_broadcast(&reaper->changed);
    pthread_mutex_unlock(&reaper->lock);
}

void ol_reaper_drain(ol_reaper *reaper)
{
    pthread_mutex_lock(&reaper->lock);
    while (reaper->unfinished > 0)
        pthread_cond_wait(&reaper->changed, &reaper->lock);
    pthread_mutex_unlock(&reaper->lock);
}

void ol_reaper_destroy(ol_reaper *reaper)
{
    ol_reaper_drain(reaper);
    pthread_mutex_lock(&reaper->lock);
    reaper->is_stopping = true;
    pthread_cond_broadcast(&reaper->changed);
    pthread_mutex_unlock(&reaper->lock);
    if (reaper->is_started)
        pthread_join(reaper->thread, NULL);
    pthread_cond_destroy(&reaper->changed);
    pthread_mutex_destroy(&reaper->lock);
}
