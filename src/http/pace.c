#include "http/pace.h"

#include "base/thread.h"
#include "base/util.h"

#define DISTANT_LATENCY (15 * OL_MILLISECOND)
#define NEAR_LATENCY (4 * OL_MILLISECOND)
#define DISTANT_WINDOW 128.0
#define FORGET_AFTER (5 * OL_SECOND)
#define CAUTION_AFTER_THROTTLING (10 * OL_SECOND)
#define THROTTLING_STEP (200 * OL_MILLISECOND)

/* A connection below 4 MB/s is taken as a full link, however steady it is. */
#define SLOWEST_TIME_PER_BYTE 250.0

/* 200 MB/s, which is twice what a cloud store gives one connection. */
#define FAST_TIME_PER_BYTE 5.0

/* About what a request costs a thread, in nanoseconds. Too low a guess takes our own slowness for
 * the link's. */
#define WORK_PER_REQUEST 80000.0
#define WORK_PER_BYTE 0.45

/* Small requests to a near store are mostly system calls, which a thread makes cheaply in runs. */
#define SMALL_REQUEST_FACTOR 3.0

#define WORST_SLOWDOWN 6.0

/* The window grows by `step` for each request below the first slowdown, and shrinks above the
 * second. */
typedef struct policy {
    double roomy;
    double crowded;
    double step;
} policy;

static const policy for_slow_links = {1.5, 3, 2};

/* A near store is steadier, and one that is short of cores loses speed to each spare connection. */
static const policy for_fast_links = {1.2, 1.5, 0.5};

#define STRAGGLER_FACTOR 4.0
#define SHORTEST_STRAGGLE (50 * OL_MILLISECOND)

enum {
    SETTLED_SAMPLES = 8,
    REPLIES_PER_HEDGE = 20,
    MOST_HEDGES_SAVED = 64
};

static double lower(double a, double b)
{
    return a < b ? a : b;
}

static double higher(double a, double b)
{
    return a > b ? a : b;
}

static void set_window(ol_pace *pace, double window)
{
    pace->exact_window = lower(higher(window, 1), pace->most);
    atomic_store_explicit(&pace->window, (unsigned)pace->exact_window, memory_order_relaxed);
}

void ol_pace_init(ol_pace *pace, unsigned threads, unsigned least, unsigned least_of_few,
                  unsigned most)
{
    *pace = (ol_pace){.threads = threads,
                      .slowdown = 1,
                      .least = lower(least, most),
                      .least_small = lower(least_of_few * SMALL_REQUEST_FACTOR, most),
                      .most = most};
    ol_busy_mutex_init(&pace->lock);
    set_window(pace, least);
}

void ol_pace_destroy(ol_pace *pace)
{
    pthread_mutex_destroy(&pace->lock);
}

static void add_to_mean(ol_pace_mean *mean, double sample)
{
    if (mean->samples < 2 * SETTLED_SAMPLES)
        mean->samples++;
    /* One stalled request must not make the next stall look normal. */
    if (mean->samples > SETTLED_SAMPLES)
        sample = lower(sample, STRAGGLER_FACTOR * mean->value + 1);
    if (mean->samples > 1)
        mean->deviation +=
            (higher(sample - mean->value, mean->value - sample) - mean->deviation) / mean->samples;
    mean->value += (sample - mean->value) / mean->samples;
    mean->best = mean->samples <= SETTLED_SAMPLES ? mean->value : lower(mean->best, mean->value);
}

static bool is_cautious(const ol_pace *pace, uint64_t now)
{
    return pace->throttled_at != 0 && now < pace->throttled_at + CAUTION_AFTER_THROTTLING;
}

void ol_pace_note_reply(ol_pace *pace)
{
    if (atomic_load_explicit(&pace->hedge_credit, memory_order_relaxed) <
        MOST_HEDGES_SAVED * REPLIES_PER_HEDGE)
        atomic_fetch_add_explicit(&pace->hedge_credit, 1, memory_order_relaxed);
}

/* A distant store needs many connections, and growing to them step by step would cost a short
 * transfer most of its time. Only the first requests count, since later ones may have queued. A
 * busy server nearby is slow to reply too, but then sends quickly. */
static void judge_distance(ol_pace *pace, const ol_pace_sample *sample)
{
    if (pace->distance != OL_DISTANCE_UNKNOWN)
        return;
    bool has_rate = sample->bytes >= OL_RATE_SAMPLE_BYTES;
    double sending = (double)(sample->duration - sample->latency);
    if (sample->latency < DISTANT_LATENCY ||
        (has_rate && sending < FAST_TIME_PER_BYTE * (double)sample->bytes))
        pace->distance = OL_NEAR;
    else if (!has_rate || pace->cold_samples + 1 >= lower(SETTLED_SAMPLES, pace->least))
        pace->distance = OL_DISTANT;
    if (pace->distance == OL_DISTANT && pace->throttled_at == 0)
        set_window(pace, higher(pace->exact_window, DISTANT_WINDOW));
}

void ol_pace_note_distance(ol_pace *pace, uint64_t latency)
{
    pthread_mutex_lock(&pace->lock);
    judge_distance(pace, &(ol_pace_sample){.latency = latency, .duration = latency});
    pthread_mutex_unlock(&pace->lock);
}

/* How long the request would take on an idle link. */
static double ideal_duration(const ol_pace *pace, const ol_pace_sample *sample)
{
    double time_per_byte =
        pace->time_per_byte.samples > 0 ? pace->time_per_byte.best : pace->latency.best / OL_MIB;
    return pace->latency.best +
           lower(time_per_byte, SLOWEST_TIME_PER_BYTE) * (double)sample->bytes + 1;
}

/* Every request that ran under a crowded window reports it. Only one that began since may take the
 * window below what would have cured that crowd, or it would fall until the link stood idle. */
static void shrink(ol_pace *pace, const policy *rule, double least, uint64_t began, uint64_t now)
{
    double cured = pace->exact_window / pace->slowdown * (rule->roomy + rule->crowded) / 2;
    if (began >= pace->floor_at) {
        pace->floor = cured;
        pace->floor_at = now;
    }
    double floor = higher(pace->floor, least);
    set_window(pace, higher(pace->exact_window - 1, lower(pace->exact_window, floor)));
}

static void adjust_window(ol_pace *pace, const ol_pace_sample *sample, uint64_t now)
{
    double ideal = ideal_duration(pace, sample);
    double slowdown = lower((double)sample->duration / ideal, WORST_SLOWDOWN);
    pace->slowdown += (slowdown - pace->slowdown) / (2 * SETTLED_SAMPLES);
    double work = WORK_PER_REQUEST + WORK_PER_BYTE * (double)sample->bytes;
    bool is_small = pace->distance == OL_NEAR && sample->bytes < OL_RATE_SAMPLE_BYTES;
    double least = is_small ? pace->least_small : pace->least;
    /* A whole number for each thread, or some would carry twice what the others do. */
    double enough = higher(pace->threads * (unsigned)lower(ideal / work, pace->most), least);

    double window = pace->exact_window;
    const policy *rule = atomic_load(&pace->is_fast) ? &for_fast_links : &for_slow_links;
    bool has_room = pace->slowdown < rule->roomy || window < least;
    if (window > enough)
        set_window(pace, higher(window - 1, least));
    else if (pace->slowdown > rule->crowded && window >= least)
        shrink(pace, rule, least, now - ol_min(sample->duration, now), now);
    else if (has_room && atomic_load_explicit(&pace->is_full, memory_order_relaxed))
        set_window(pace,
                   lower(window + (is_cautious(pace, now) ? 1 / window : rule->step), enough));
}

static void learn(ol_pace *pace, const ol_pace_sample *sample, uint64_t now)
{
    add_to_mean(&pace->latency, (double)sample->latency);
    if (sample->bytes >= OL_RATE_SAMPLE_BYTES)
        add_to_mean(&pace->time_per_byte,
                    (double)(sample->duration - sample->latency) / (double)sample->bytes);
    adjust_window(pace, sample, now);
    atomic_store(&pace->is_fast, pace->distance == OL_NEAR && pace->time_per_byte.samples > 0 &&
                                     pace->time_per_byte.best < FAST_TIME_PER_BYTE);
}

static void forget(ol_pace *pace)
{
    pace->latency = pace->time_per_byte = (ol_pace_mean){0};
    pace->slowdown = 1;
    pace->distance = OL_DISTANCE_UNKNOWN;
    pace->cold_samples = 0;
    atomic_store(&pace->is_fast, false);
    set_window(pace, lower(pace->exact_window, pace->least));
}

void ol_pace_learn(ol_pace *pace, const ol_pace_sample *sample, uint64_t now)
{
    pthread_mutex_lock(&pace->lock);
    /* After an idle spell the next job may be on another link. */
    bool was_idle =
        pace->last_sample_at != 0 && now > pace->last_sample_at + sample->duration + FORGET_AFTER;
    /* A near store that is crowded looks just like a distant one, until it has a quiet moment. */
    if (was_idle || (pace->distance == OL_DISTANT && sample->latency < NEAR_LATENCY))
        forget(pace);
    pace->last_sample_at = now;
    judge_distance(pace, sample);
    /* The first round pays for starting threads and pinning memory. Near the store that dwarfs the
     * requests, and would pass for a slow link that needs many connections. */
    if (pace->distance != OL_DISTANT && pace->cold_samples < pace->least)
        pace->cold_samples++;
    else
        learn(pace, sample, now);
    pthread_mutex_unlock(&pace->lock);
}

void ol_pace_note_throttling(ol_pace *pace, uint64_t now)
{
    pthread_mutex_lock(&pace->lock);
    /* The requests of one burst are refused together, and count once. */
    if (pace->throttled_at == 0 || now > pace->throttled_at + THROTTLING_STEP) {
        pace->throttled_at = now;
        pace->hedge_credit = 0;
        set_window(pace, pace->exact_window / 2);
    }
    pthread_mutex_unlock(&pace->lock);
}

static bool is_straggler(const ol_pace *pace, uint64_t silent, uint64_t elapsed, uint64_t bytes)
{
    if (pace->latency.samples < SETTLED_SAMPLES)
        return false;
    /* A steady store is given less time than an erratic one. */
    double patience = higher(2 * pace->latency.value + STRAGGLER_FACTOR * pace->latency.deviation,
                             SHORTEST_STRAGGLE);
    double usual = pace->time_per_byte.value;
    /* A body shows its progress in steps. */
    double step = bytes == 0 ? 0 : STRAGGLER_FACTOR * usual * OL_RATE_SAMPLE_BYTES / 4;
    if ((double)silent > patience + step)
        return true;
    return pace->time_per_byte.samples >= SETTLED_SAMPLES &&
           (double)elapsed > 2 * patience + STRAGGLER_FACTOR * usual * (double)bytes;
}

bool ol_pace_claim_hedge(ol_pace *pace, uint64_t silent, uint64_t elapsed, uint64_t bytes)
{
    if (elapsed < SHORTEST_STRAGGLE)
        return false;
    pthread_mutex_lock(&pace->lock);
    bool is_granted =
        pace->hedge_credit >= REPLIES_PER_HEDGE && is_straggler(pace, silent, elapsed, bytes);
    if (is_granted)
        pace->hedge_credit -= REPLIES_PER_HEDGE;
    pthread_mutex_unlock(&pace->lock);
    return is_granted;
}
