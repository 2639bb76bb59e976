#include "common/common.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    flockfile(stderr);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _exit(1); /* other threads may still be at work */
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        fail("out of memory");
    return memory;
}

char *text_of(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0)
        fail("out of memory");
    return text;
}

void *allocate_large(uint64_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        fail("allocating %" PRIu64 " bytes: %s", size, strerror(errno));
    madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

/* ---- Settings -------------------------------------------------------------------------------- */

enum {
    MAX_SETTINGS = 64
};

/* Changed only by the main thread, between runs. The arguments come first, then the last line. */
static char *settings[MAX_SETTINGS];
static size_t setting_count;
static size_t argument_count;

static void add_setting(char *word)
{
    if (!strchr(word, '=') || setting_count == MAX_SETTINGS)
        fail("cannot take '%s': expected at most %d of NAME=VALUE", word, MAX_SETTINGS);
    settings[setting_count++] = word;
}

void read_arguments(int count, char **arguments)
{
    for (int i = 1; i < count; i++)
        add_setting(arguments[i]);
    argument_count = setting_count;
    setvbuf(stdout, NULL, _IOLBF, 0);
}

bool next_run(void)
{
    static char line[4096];
    setting_count = argument_count;
    if (!fgets(line, sizeof line, stdin))
        return false;
    for (char *word = strtok(line, " \n"); word; word = strtok(NULL, " \n"))
        add_setting(word);
    return true;
}

const char *text_setting(const char *name, const char *fallback)
{
    size_t length = strlen(name);
    for (size_t i = setting_count; i-- > 0;)
        if (strncmp(settings[i], name, length) == 0 && settings[i][length] == '=')
            return settings[i] + length + 1;
    if (!fallback)
        fail("%s=... is required", name);
    return fallback;
}

uint64_t number_setting(const char *name)
{
    const char *text = text_setting(name, "0");
    char *end;
    uint64_t number = strtoull(text, &end, 10);
    if (end == text || *end)
        fail("%s=%s is not a number", name, text);
    return number;
}

/* ---- Timing ---------------------------------------------------------------------------------- */

static double seconds_on(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

double now(void)
{
    return seconds_on(CLOCK_MONOTONIC);
}

timing start_timing(void)
{
    return (timing){now(), seconds_on(CLOCK_PROCESS_CPUTIME_ID)};
}

timing timing_since(timing start)
{
    timing end = start_timing();
    return (timing){end.seconds - start.seconds, end.cpu_seconds - start.cpu_seconds};
}

void report(uint64_t bytes, timing spent, const char *more)
{
    printf("{\"bytes\": %" PRIu64 ", \"seconds\": %.9f, \"cpu_seconds\": %.9f%s}\n", bytes,
           spent.seconds, spent.cpu_seconds, more);
}

/* ---- Threads --------------------------------------------------------------------------------- */

unsigned core_count(void)
{
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? (unsigned)CPU_COUNT(&cores) : 1;
}

typedef struct {
    work_fn *work;
    void *context;
    uint64_t count;
    atomic_uint_fast64_t next_index;
    atomic_uint next_thread;
} team;

static void *take_work(void *argument)
{
    team *shared = argument;
    unsigned thread = shared->next_thread++;
    for (uint64_t index; (index = shared->next_index++) < shared->count;)
        shared->work(shared->context, thread, index);
    return NULL;
}

void in_parallel(unsigned threads, uint64_t count, work_fn *work, void *context)
{
    team shared = {.work = work, .context = context, .count = count};
    pthread_t *members = allocate(threads, sizeof *members);
    for (unsigned i = 0; i < threads; i++)
        if (pthread_create(&members[i], NULL, take_work, &shared) != 0)
            fail("cannot start a thread");
    for (unsigned i = 0; i < threads; i++)
        pthread_join(members[i], NULL);
    free(members);
}

void make_data(uint64_t *words, uint64_t offset, uint64_t length)
{
    for (uint64_t i = 0; i < length / 8; i++)
        words[i] = random_word(offset / 8 + i);
}
