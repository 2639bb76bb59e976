/* Learns from finished requests how many to run at once, and when one is a straggler.
 *
 * The best latency and the best rate of a connection seen lately say how long a request takes on an
 * idle link. While requests take about that long, the link has room and the window grows. When they
 * take much longer, they only queue behind each other and it shrinks. It never grows past what
 * keeps the threads busy, since more connections then only crowd the caches. */
#ifndef OL_HTTP_PACE_H
#define OL_HTTP_PACE_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Smaller bodies arrive in one burst, which says nothing about a connection's rate. */
#define OL_RATE_SAMPLE_BYTES (UINT64_C(1) << 20)

typedef struct ol_pace_sample {
    uint64_t latency;  /* waiting for the reply's first byte */
    uint64_t duration; /* of the whole request */
    uint64_t bytes;
} ol_pace_sample;

/* A running mean, how far samples are from it on average, and the lowest that it has been. */
typedef struct ol_pace_mean {
    double value;
    double deviation;
    double best;
    unsigned samples;
} ol_pace_mean;

typedef struct ol_pace {
    double threads; /* these four never change */
    double least;
    double least_small; /* for small requests to a near store */
    double most;
    atomic_uint window;
    atomic_bool is_fast;      /* the store is near, and its connections are quick */
    atomic_bool is_full;      /* work is waiting for the window; set by whoever schedules it */
    atomic_uint hedge_credit; /* in replies; lowered only under `lock` */

    pthread_mutex_t lock; /* guards the rest */
    double exact_window;
    ol_pace_mean latency;
    ol_pace_mean time_per_byte;
    double slowdown; /* a running mean */
    double floor;    /* for shrinking, on the word of requests that began before `floor_at` */
    uint64_t floor_at;
    uint64_t last_sample_at;
    uint64_t throttled_at;
    enum {
        OL_DISTANCE_UNKNOWN,
        OL_NEAR,
        OL_DISTANT
    } distance;
    unsigned cold_samples;
} ol_pace;

/* `least` is the smallest window for all the threads, and `least_of_few` for those that take small
 * requests. */
void ol_pace_init(ol_pace *pace, unsigned threads, unsigned least, unsigned least_of_few,
                  unsigned most);
void ol_pace_destroy(ol_pace *pace);

/* A reply has begun, which earns a twentieth of a hedge. */
void ol_pace_note_reply(ol_pace *pace);

/* A small request took this long, though it is not one of those that are paced. */
void ol_pace_note_distance(ol_pace *pace, uint64_t latency);

/* From a request that has succeeded, or is well under way. */
void ol_pace_learn(ol_pace *pace, const ol_pace_sample *sample, uint64_t now);
void ol_pace_note_throttling(ol_pace *pace, uint64_t now);

/* Whether to issue again a request that has been `silent` for so long, or has moved only `bytes` in
 * `elapsed`. A yes is counted against the allowance of one in twenty requests. */
bool ol_pace_claim_hedge(ol_pace *pace, uint64_t silent, uint64_t elapsed, uint64_t bytes);

#endif
