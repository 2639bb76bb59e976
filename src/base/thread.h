/* The library's own threads, and how they get along with signals and fork(). */
#ifndef OL_BASE_THREAD_H
#define OL_BASE_THREAD_H

#include <pthread.h>

#include "objlane.h"

/* Starts a thread that takes none of the program's signals. `name` has at most 15 characters. */
objlane_status ol_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                               void *argument);

/* A mutex that is held briefly and often, so that a waiter spins a little before it sleeps. */
void ol_busy_mutex_init(pthread_mutex_t *mutex);

/* Spins for some microseconds, which is longer than such a mutex does by itself, and still much
 * less than it takes to be woken on a virtual machine. */
void ol_busy_mutex_lock(pthread_mutex_t *mutex);

/* A condition variable whose deadlines are on ol_now()'s clock. */
void ol_condition_init(pthread_cond_t *condition);

/* Returns false once the deadline has passed. UINT64_MAX waits for ever. */
bool ol_condition_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, uint64_t deadline);

/* For a wait that is too rare and short to deserve a condition variable. */
void ol_pause_briefly(void);

/* Differs in a forked child. A handle from another generation has lost its threads. */
unsigned ol_fork_generation(void);

/* fork() waits for threads between these calls. They go round work in libcurl and OpenSSL, whose
 * global locks would otherwise stay locked in the child. Do not nest them, or sleep inside. */
void ol_fork_guard_enter(void);
void ol_fork_guard_leave(void);

#endif
