#include "base/thread.h"

#include <signal.h>
#include <stdatomic.h>

#include "base/error.h"
#include "base/util.h"

/* A guarded thread may be in a callback that needs a lock of the forking thread, such as Python's,
 * so fork() waits only this long. */
#define FORK_PATIENCE (2 * OL_SECOND)

enum {
    TRIES_BEFORE_SLEEP = 40,
    PAUSES_PER_TRY = 8
};

static pthread_once_t fork_handlers_once = PTHREAD_ONCE_INIT;
static atomic_uint fork_generation;
static atomic_uint forks_waiting;
static atomic_uint guarded_threads;

objlane_status ol_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                               void *argument)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    /* A fault must still reach the program's handler. */
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error_number = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error_number != 0) {
        (void)ol_fail_errno(error_number, "cannot start a thread");
        return OBJLANE_ERR_NO_MEMORY;
    }
    (void)pthread_setname_np(*thread, name);
    return OBJLANE_OK;
}

void ol_busy_mutex_init(pthread_mutex_t *mutex)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ADAPTIVE_NP);
    pthread_mutex_init(mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

static void rest_core(void)
{
    for (int i = 0; i < PAUSES_PER_TRY; i++) {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb");
#endif
    }
}

void ol_busy_mutex_lock(pthread_mutex_t *mutex)
{
    for (int i = 0; i < TRIES_BEFORE_SLEEP; i++) {
        if (pthread_mutex_trylock(mutex) == 0)
            return;
        rest_core();
    }
    pthread_mutex_lock(mutex);
}

void ol_condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

bool ol_condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t deadline)
{
    if (deadline == UINT64_MAX)
        return pthread_cond_wait(condition, mutex) == 0;
    struct timespec until = ol_timespec(deadline);
    return pthread_cond_timedwait(condition, mutex, &until) == 0;
}

void ol_pause_briefly(void)
{
    struct timespec pause = ol_timespec(50 * OL_MICROSECOND);
    nanosleep(&pause, NULL);
}

static void before_fork(void)
{
    atomic_fetch_add(&forks_waiting, 1);
    uint64_t deadline = ol_now() + FORK_PATIENCE;
    while (atomic_load(&guarded_threads) > 0 && ol_now() < deadline)
        ol_pause_briefly();
}

static void after_fork_in_parent(void)
{
    atomic_fetch_sub(&forks_waiting, 1);
}

static void after_fork_in_child(void)
{
    atomic_store(&forks_waiting, 0);
    atomic_store(&guarded_threads, 0);
    atomic_fetch_add(&fork_generation, 1);
}

static void install_fork_handlers(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

unsigned ol_fork_generation(void)
{
    pthread_once(&fork_handlers_once, install_fork_handlers);
    return atomic_load_explicit(&fork_generation, memory_order_relaxed);
}

void ol_fork_guard_enter(void)
{
    for (;;) {
        atomic_fetch_add(&guarded_threads, 1);
        if (atomic_load(&forks_waiting) == 0)
            return;
        atomic_fetch_sub(&guarded_threads, 1);
        ol_pause_briefly();
    }
}

void ol_fork_guard_leave(void)
{
    atomic_fetch_sub(&guarded_threads, 1);
}
