/* A limit on an endpoint's requests, for when the server or the link cannot take what the pace
 * asks for. Retries wait for it as first attempts do.
 *
 * There is none until the server throttles, turns new connections away, or some requests starve
 * while others move. After each spell without trouble it rises by a doubling step, and at last it
 * lapses. While there is none, nothing here takes a lock. */
#ifndef OL_HTTP_CEILING_H
#define OL_HTTP_CEILING_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef enum ol_trouble {
    OL_TROUBLE_NONE,
    OL_TROUBLE_THROTTLED,
    OL_TROUBLE_CROWDED,  /* the server takes no more connections */
    OL_TROUBLE_CONGESTED /* the link is too slow to keep them all moving */
} ol_trouble;

/* Start from zero, and initialise `lock`. */
typedef struct ol_ceiling {
    atomic_uint seated;          /* attempts under way */
    atomic_uint replies;         /* that have ended well; it wraps round */
    _Atomic uint64_t moved_at;   /* bytes last came, or were taken */
    _Atomic uint64_t usual_wait; /* for a reply; the longest lately */
    atomic_uint open;   /* connections, idle ones too; kept by their pools, as is the next */
    atomic_uint proven; /* those of them that have carried a reply */

    /* Written under the lock. */
    atomic_uint base;       /* the limit at `troubled_at`, or 0 for none */
    atomic_bool is_crowded; /* so it limits idle connections too */
    _Atomic ol_trouble trouble;
    /* Like `closed_until`, for a server that redirects, and not for those that it leads to. */
    _Atomic uint64_t home_closed_until;

    pthread_mutex_t lock; /* guards the rest; no other is taken under it */
    uint64_t troubled_at;
    uint64_t spell;
    uint64_t closed_until; /* the server has asked for no request before this */
    uint64_t warned_at;
    uint64_t throttled_since; /* with no reply that ended well, and no lull */
    uint64_t throttled_at;    /* the last time */
    unsigned replies_then;    /* `replies`, at that time */
    unsigned starved;         /* seats */
    unsigned most_starved;    /* at once, under this ceiling */
    bool ignores_surplus;     /* a connection that the server keeps waiting will never be served */
} ol_ceiling;

/* One attempt's place under the ceiling. It belongs to the attempt's thread. */
typedef struct ol_seat {
    bool is_taken;
    bool may_be_ignored;   /* the server was known to leave surplus connections unanswered */
    bool is_starved;       /* silent while others move, and likely to have its turn */
    bool is_stuck;         /* it was starved, and its turn has passed */
    ol_trouble starved_by; /* the last time that it was */
    unsigned overtaken_at; /* `replies`, once everything ahead of it must have been served */
} ol_seat;

/* What an attempt knows of its own silence. */
typedef struct ol_silence {
    uint64_t since;
    uint64_t timeout;
    bool is_unproven; /* its connection has never carried a reply */
    bool is_telling;  /* so much that it need not be one of several */
} ol_silence;

/* UINT_MAX while there is none. It reads the clock only if there is one. */
unsigned ol_ceiling_limit(ol_ceiling *ceiling);
unsigned ol_ceiling_limit_at(ol_ceiling *ceiling, uint64_t now);

static inline bool ol_ceiling_is_set(ol_ceiling *ceiling)
{
    return atomic_load_explicit(&ceiling->base, memory_order_relaxed) != 0;
}

/* Whether an idle connection keeps a place at the server from a request on another thread. */
bool ol_ceiling_lacks_connections(ol_ceiling *ceiling, uint64_t now);

/* Takes the seat and returns 0, or returns when to ask again. */
uint64_t ol_ceiling_enter(ol_ceiling *ceiling, ol_seat *seat, bool has_connection, uint64_t now);

/* A seat that is not taken is fine. */
void ol_ceiling_leave(ol_ceiling *ceiling, ol_seat *seat);

void ol_ceiling_note_movement(ol_ceiling *ceiling, ol_seat *seat, uint64_t now);

/* The attempt has succeeded, and its reply began after `wait`. */
void ol_ceiling_note_reply(ol_ceiling *ceiling, ol_seat *seat, uint64_t wait, uint64_t now);

/* Updates the seat of an attempt that is not moving, and lowers the ceiling if many are starved. */
void ol_ceiling_note_silence(ol_ceiling *ceiling, ol_seat *seat, const ol_silence *silence,
                             uint64_t now);

/* A new connection was turned away, and its seat has been left. */
void ol_ceiling_note_refusal(ol_ceiling *ceiling, uint64_t now);

/* A request that was stuck has been served promptly on another connection. */
void ol_ceiling_note_ignored(ol_ceiling *ceiling);

/* A request was throttled after `duration`, and told to come back after `wait`, which may be 0.
 * No more than `window` should run at once. */
void ol_ceiling_note_throttling(ol_ceiling *ceiling, unsigned window, uint64_t duration,
                                uint64_t wait, uint64_t now);

/* A server that redirects has asked for no request before this time. That limits nothing else. */
void ol_ceiling_close_home(ol_ceiling *ceiling, uint64_t until);

/* An attempt that began at `started_at` was throttled. Returns since when the server has done
 * nothing else. */
uint64_t ol_ceiling_track_throttling(ol_ceiling *ceiling, uint64_t started_at, uint64_t now);

/* True at most twice a minute, so that an endpoint's requests do not all say the same. */
bool ol_ceiling_claim_warning(ol_ceiling *ceiling, uint64_t now);

#endif
