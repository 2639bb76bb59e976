#include "http/ceiling.h"

#include <limits.h>

#include "base/util.h"

#define SHORTEST_SPELL (250 * OL_MILLISECOND)
#define LONGEST_SPELL (4 * OL_SECOND)
#define SHORTEST_STARVATION OL_SECOND
#define SEAT_POLL (5 * OL_MILLISECOND)
#define LULL (5 * OL_SECOND) /* longer than any pause between attempts */
#define WARNING_INTERVAL (30 * OL_SECOND)

enum {
    SPELLS_TO_LAPSE = 10,
    /* Fewer than one in this many are stragglers, which any large store has. */
    SEATS_PER_STARVED = 16,
    /* These keep a slow link busy between one reply and the next. */
    FEWEST_ON_A_LINK = 4,
    USUAL_WAITS_TO_STARVE = 4,
    /* A healthy server may lose so many connections at once, and must not be held down for long. */
    LOST_BY_CHANCE = 2
};

/* ---- Under the lock ---- */

/* Time counts only while nobody starves, or the starved would never have their turn. */
static unsigned current_limit(ol_ceiling *ceiling, uint64_t now)
{
    unsigned base = ceiling->base;
    if (base == 0)
        return UINT_MAX;
    if (ceiling->starved > 0)
        ceiling->troubled_at = ol_max(ceiling->troubled_at, now);
    uint64_t spells = (now - ol_min(ceiling->troubled_at, now)) / ceiling->spell;
    if (spells < SPELLS_TO_LAPSE)
        return base + ((1U << spells) - 1) * (unsigned)ol_divide_up(base, 8);
    ceiling->base = 0;
    ceiling->is_crowded = ceiling->ignores_surplus = false;
    return UINT_MAX;
}

static void lower(ol_ceiling *ceiling, ol_trouble trouble, uint64_t most, uint64_t now)
{
    unsigned limit = current_limit(ceiling, now);
    /* A rise that has brought the trouble back is tried less often. */
    if (limit == UINT_MAX)
        ceiling->spell = SHORTEST_SPELL;
    else if (limit > ceiling->base)
        ceiling->spell = ol_min(2 * ceiling->spell, LONGEST_SPELL);
    ceiling->base = (unsigned)ol_clamp(most, 1, ol_min(limit, USHRT_MAX));
    ceiling->troubled_at = ol_max(ceiling->troubled_at, now);
    ceiling->is_crowded = ceiling->is_crowded || trouble == OL_TROUBLE_CROWDED;
    ceiling->trouble = trouble;
}

static uint64_t when_to_enter(ol_ceiling *ceiling, bool has_connection, uint64_t now)
{
    if (now < ceiling->closed_until)
        return ceiling->closed_until;
    unsigned limit = current_limit(ceiling, now);
    bool lacks_connection = ceiling->is_crowded && !has_connection && ceiling->open >= limit;
    return ceiling->seated >= limit || lacks_connection ? now + SEAT_POLL : 0;
}

/* ---- The limit ---- */

unsigned ol_ceiling_limit_at(ol_ceiling *ceiling, uint64_t now)
{
    pthread_mutex_lock(&ceiling->lock);
    unsigned limit = current_limit(ceiling, now);
    pthread_mutex_unlock(&ceiling->lock);
    return limit;
}

unsigned ol_ceiling_limit(ol_ceiling *ceiling)
{
    return ol_ceiling_is_set(ceiling) ? ol_ceiling_limit_at(ceiling, ol_now()) : UINT_MAX;
}

bool ol_ceiling_lacks_connections(ol_ceiling *ceiling, uint64_t now)
{
    return ceiling->is_crowded && ceiling->open >= ol_ceiling_limit_at(ceiling, now);
}

uint64_t ol_ceiling_enter(ol_ceiling *ceiling, ol_seat *seat, bool has_connection, uint64_t now)
{
    bool is_set = ol_ceiling_is_set(ceiling);
    if (is_set)
        pthread_mutex_lock(&ceiling->lock);
    uint64_t later = is_set ? when_to_enter(ceiling, has_connection, now) : 0;
    if (later == 0)
        atomic_fetch_add_explicit(&ceiling->seated, 1, memory_order_relaxed);
    *seat = (ol_seat){.is_taken = later == 0, .may_be_ignored = is_set && ceiling->ignores_surplus};
    if (is_set)
        pthread_mutex_unlock(&ceiling->lock);
    return later;
}

static void end_starvation(ol_ceiling *ceiling, ol_seat *seat)
{
    if (!seat->is_starved)
        return;
    seat->is_starved = false;
    pthread_mutex_lock(&ceiling->lock);
    ceiling->starved--;
    pthread_mutex_unlock(&ceiling->lock);
}

void ol_ceiling_leave(ol_ceiling *ceiling, ol_seat *seat)
{
    end_starvation(ceiling, seat);
    if (seat->is_taken)
        atomic_fetch_sub_explicit(&ceiling->seated, 1, memory_order_relaxed);
    seat->is_taken = false;
}

/* ---- What attempts find ---- */

void ol_ceiling_note_movement(ol_ceiling *ceiling, ol_seat *seat, uint64_t now)
{
    atomic_store_explicit(&ceiling->moved_at, now, memory_order_relaxed);
    end_starvation(ceiling, seat);
    seat->is_stuck = false;
}

void ol_ceiling_note_reply(ol_ceiling *ceiling, ol_seat *seat, uint64_t wait, uint64_t now)
{
    ol_ceiling_note_movement(ceiling, seat, now);
    atomic_fetch_add_explicit(&ceiling->replies, 1, memory_order_relaxed);
    uint64_t usual = atomic_load_explicit(&ceiling->usual_wait, memory_order_relaxed);
    /* A wait for a place at the server says nothing of how long a reply takes. */
    if (seat->starved_by != OL_TROUBLE_CROWDED)
        atomic_store_explicit(&ceiling->usual_wait, ol_max(wait, usual - usual / 16),
                              memory_order_relaxed);
}

/* Under the lock, for a server that ignores surplus connections. Those that starve were too many,
 * which says nothing against the limit that worked. */
static void take_back_rise(ol_ceiling *ceiling, bool has_risen, uint64_t now)
{
    ceiling->base = (unsigned)ol_max(ceiling->base, ceiling->proven);
    ceiling->troubled_at = ol_max(ceiling->troubled_at, now);
    if (has_risen)
        ceiling->spell = LONGEST_SPELL;
}

static void begin_starvation(ol_ceiling *ceiling, ol_seat *seat, const ol_silence *silence,
                             uint64_t now)
{
    bool is_unproven = silence->is_unproven;
    pthread_mutex_lock(&ceiling->lock);
    bool has_risen = current_limit(ceiling, now) > ceiling->base;
    unsigned starved = ++ceiling->starved;
    unsigned seated = ceiling->seated;
    ceiling->most_starved = (unsigned)ol_max(ceiling->base ? ceiling->most_starved : 0, starved);
    seat->is_starved = true;
    seat->starved_by = is_unproven ? OL_TROUBLE_CROWDED : OL_TROUBLE_CONGESTED;
    bool is_hopeless = is_unproven && ceiling->ignores_surplus;
    seat->overtaken_at = ceiling->replies + (is_hopeless ? 0 : 2 * seated + FEWEST_ON_A_LINK);
    bool is_telling = starved > 1 || (is_unproven && (silence->is_telling || ceiling->is_crowded));
    if (is_hopeless && (has_risen || seated > ceiling->base))
        take_back_rise(ceiling, has_risen, now);
    else if (is_telling && starved * SEATS_PER_STARVED >= seated)
        lower(ceiling, seat->starved_by,
              ol_max(seated - starved, is_unproven ? ceiling->proven : FEWEST_ON_A_LINK), now);
    pthread_mutex_unlock(&ceiling->lock);
}

void ol_ceiling_note_silence(ol_ceiling *ceiling, ol_seat *seat, const ol_silence *silence,
                             uint64_t now)
{
    uint64_t shortest = ol_min(SHORTEST_STARVATION, silence->timeout / 2);
    if (!seat->is_taken || seat->is_stuck || now < silence->since + shortest)
        return;
    uint64_t patience =
        ol_clamp(USUAL_WAITS_TO_STARVE * ceiling->usual_wait, shortest, silence->timeout / 2);
    uint64_t moved_at = ceiling->moved_at;
    if (!seat->is_starved) {
        /* Idle connections may be what keeps a new one waiting, even once they have been closed to
         * make room for it. */
        bool may_be_surplus = ceiling->proven > 0 || ceiling->is_crowded || seat->may_be_ignored;
        bool are_others_served =
            moved_at > silence->since + patience / 2 || (silence->is_unproven && may_be_surplus);
        if (now >= silence->since + patience && are_others_served)
            begin_starvation(ceiling, seat, silence, now);
    } else if ((int)(ceiling->replies - seat->overtaken_at) >= 0 ||
               now >= ol_max(moved_at, silence->since + patience) + patience) {
        end_starvation(ceiling, seat);
        seat->is_stuck = true;
    }
}

void ol_ceiling_note_refusal(ol_ceiling *ceiling, uint64_t now)
{
    pthread_mutex_lock(&ceiling->lock);
    lower(ceiling, OL_TROUBLE_CROWDED, ol_max(ceiling->seated, ceiling->proven), now);
    pthread_mutex_unlock(&ceiling->lock);
}

void ol_ceiling_note_ignored(ol_ceiling *ceiling)
{
    pthread_mutex_lock(&ceiling->lock);
    ceiling->ignores_surplus = ceiling->is_crowded;
    /* A rise then takes seconds to show as a mistake. */
    if (ceiling->is_crowded && ceiling->most_starved > LOST_BY_CHANCE)
        ceiling->spell = LONGEST_SPELL;
    pthread_mutex_unlock(&ceiling->lock);
}

void ol_ceiling_note_throttling(ol_ceiling *ceiling, unsigned window, uint64_t duration,
                                uint64_t wait, uint64_t now)
{
    pthread_mutex_lock(&ceiling->lock);
    lower(ceiling, OL_TROUBLE_THROTTLED, window, now);
    /* The pace is slow enough to rise again, so this waits only for the next refusal to show. */
    ceiling->spell = ol_clamp(2 * duration, SHORTEST_SPELL, LONGEST_SPELL);
    ceiling->closed_until = ol_max(ceiling->closed_until, wait > 0 ? now + wait : 0);
    ceiling->troubled_at = ol_max(ceiling->troubled_at, ceiling->closed_until);
    pthread_mutex_unlock(&ceiling->lock);
}

void ol_ceiling_close_home(ol_ceiling *ceiling, uint64_t until)
{
    pthread_mutex_lock(&ceiling->lock);
    ceiling->home_closed_until = ol_max(ceiling->home_closed_until, until);
    pthread_mutex_unlock(&ceiling->lock);
}

uint64_t ol_ceiling_track_throttling(ol_ceiling *ceiling, uint64_t started_at, uint64_t now)
{
    pthread_mutex_lock(&ceiling->lock);
    unsigned replies = ceiling->replies;
    uint64_t closed_until = ol_max(ceiling->closed_until, ceiling->home_closed_until);
    if (ceiling->throttled_since == 0 || replies != ceiling->replies_then ||
        started_at > ol_max(ceiling->throttled_at, closed_until) + LULL)
        ceiling->throttled_since = now;
    ceiling->replies_then = replies;
    ceiling->throttled_at = now;
    uint64_t since = ceiling->throttled_since;
    pthread_mutex_unlock(&ceiling->lock);
    return since;
}

bool ol_ceiling_claim_warning(ol_ceiling *ceiling, uint64_t now)
{
    pthread_mutex_lock(&ceiling->lock);
    bool is_due = ceiling->warned_at == 0 || now >= ceiling->warned_at + WARNING_INTERVAL;
    if (is_due)
        ceiling->warned_at = now;
    pthread_mutex_unlock(&ceiling->lock);
    return is_due;
}
