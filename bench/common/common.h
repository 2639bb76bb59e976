/* What the benchmark programs share: settings, timing, threads and the data.
 *
 * A contender takes NAME=VALUE arguments, prepares, and prints one JSON object. Then, for each line
 * of further settings on standard input, it does its job once and prints another. Any failure ends
 * the program with a message. */
#ifndef BENCH_COMMON_H
#define BENCH_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)

__attribute__((format(printf, 1, 2))) _Noreturn void fail(const char *format, ...);

/* Zeroed memory for free(), and a string for free(). Neither is ever NULL. */
void *allocate(size_t count, size_t size);
__attribute__((format(printf, 1, 2))) char *text_of(const char *format, ...);

/* Memory on huge pages where the system has them. It lasts as long as the program. */
void *allocate_large(uint64_t size);

static inline uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

void read_arguments(int count, char **arguments);

/* Waits for the next line of settings, which hide the arguments. False at the end of the input. */
bool next_run(void);

/* Valid until next_run(). With no fallback, the setting is required. */
const char *text_setting(const char *name, const char *fallback);

/* 0 when it is not set. */
uint64_t number_setting(const char *name);

double now(void);

typedef struct {
    double seconds;
    double cpu_seconds;
} timing;

timing start_timing(void);
timing timing_since(timing start);

/* Prints the line of a run. `more` is further JSON members, each after a comma. */
void report(uint64_t bytes, timing spent, const char *more);

unsigned core_count(void);

/* Calls work() once for each index below `count`, from `threads` threads numbered from 0. */
typedef void work_fn(void *context, unsigned thread, uint64_t index);
void in_parallel(unsigned threads, uint64_t count, work_fn *work, void *context);

/* The benchmark's data is the endless sequence random_word(0), random_word(1) and so on. */
static inline uint64_t random_word(uint64_t index)
{
    uint64_t word = (index + 1) * UINT64_C(0x9e3779b97f4a7c15);
    word = (word ^ (word >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    word = (word ^ (word >> 27)) * UINT64_C(0x94d049bb133111eb);
    return word ^ (word >> 31);
}

/* `offset` and `length` count bytes, and are multiples of 8. */
void make_data(uint64_t *words, uint64_t offset, uint64_t length);

#endif
