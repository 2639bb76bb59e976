#include "allocations.h"

#include <curl/curl.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Relaxed, so that counting orders no threads in ThreadSanitizer's eyes. */
static atomic_bool is_armed;
static atomic_bool is_paused;
static atomic_bool fails_later_ones;
static atomic_long countdown;
static atomic_long failures;

long fail_allocation(long index, bool and_later)
{
    is_armed = false;
    long failed = atomic_exchange(&failures, 0);
    countdown = index;
    fails_later_ones = and_later;
    is_armed = index >= 0;
    return failed;
}

void pause_failures(bool pause)
{
    is_paused = pause;
}

static bool must_fail(void)
{
    if (!atomic_load_explicit(&is_armed, memory_order_relaxed) || is_paused)
        return false;
    long left = countdown--;
    if (left > 0 || (left < 0 && !fails_later_ones))
        return false;
    failures++;
    errno = ENOMEM;
    return true;
}

#define WRAP(type, name, failure, parameters, arguments)          \
    type __real_##name parameters;                                \
    type __wrap_##name parameters                                 \
    {                                                             \
        return must_fail() ? (failure) : __real_##name arguments; \
    }

/* clang-format off */
WRAP(void *, malloc, NULL, (size_t size), (size))
WRAP(void *, calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, NULL, (void *old, size_t size), (old, size))
WRAP(void *, reallocarray, NULL, (void *old, size_t count, size_t size), (old, count, size))
WRAP(char *, strdup, NULL, (const char *string), (string))
WRAP(char *, strndup, NULL, (const char *string, size_t length), (string, length))
WRAP(void *, aligned_alloc, NULL, (size_t alignment, size_t size), (alignment, size))
WRAP(int, posix_memalign, ENOMEM, (void **memory, size_t alignment, size_t size),
     (memory, alignment, size))
WRAP(void *, mmap64, MAP_FAILED,
     (void *at, size_t size, int protection, int flags, int file, off_t offset),
     (at, size, protection, flags, file, offset))
WRAP(int, pthread_create, EAGAIN,
     (pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument),
     (thread, attributes, run, argument))
WRAP(CURL *, curl_easy_init, NULL, (void), ())
WRAP(CURLM *, curl_multi_init, NULL, (void), ())
WRAP(struct curl_slist *, curl_slist_append, NULL, (struct curl_slist *list, const char *line),
     (list, line))
/* clang-format on */

void *reliable_calloc(size_t count, size_t size)
{
    void *memory = __real_calloc(count + 1, size);
    if (!memory)
        abort();
    return memory;
}
