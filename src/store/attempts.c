#include "store/attempts.h"

#include <limits.h>
#include <sys/random.h>

#include "http/network.h"

#define FIRST_BACKOFF (25 * OL_MILLISECOND)
#define LONGEST_BACKOFF (2 * OL_SECOND)

/* The Hugging Face Hub counts requests over five minutes. */
#define LONGEST_STATED_WAIT (300 * OL_SECOND)
#define LONGEST_THROTTLING (600 * OL_SECOND)
#define LONGEST_WAIT_AFTER_FAULT (10 * OL_SECOND)
#define THROTTLING_WORTH_A_WARNING (10 * OL_SECOND)

/* Time for a fourth SYN, or for the resolver to try its second server. */
#define CONNECT_TIMEOUT (10 * OL_SECOND)

#define PROMPT (OL_SECOND / 2)

enum {
    BRIEF_ATTEMPTS = 3,
    MOST_STALLS = 2,
    MOST_CORRECTIONS = 5,
    MOST_REPLACEMENTS = 5,
    MOST_EXCUSES = 20,
    EXCUSES_PER_STALL = 4,
    /* So many timeouts may be spent waiting for a turn on a link that is busy. */
    TIMEOUTS_IN_A_QUEUE = 8,
    /* And so many for a server that has a slow request whole. */
    TIMEOUTS_AT_WORK = 20
};

static ol_ceiling *ceiling_of(const ol_call *call)
{
    return &call->target->endpoint->ceiling;
}

/* ---- Where the time goes ---- */

static uint64_t *account_of(ol_timing *timing, ol_trouble trouble, uint64_t *otherwise)
{
    uint64_t *const accounts[] = {[OL_TROUBLE_NONE] = otherwise,
                                  [OL_TROUBLE_THROTTLED] = &timing->throttled,
                                  [OL_TROUBLE_CROWDED] = &timing->crowded,
                                  [OL_TROUBLE_CONGESTED] = &timing->congested};
    return accounts[trouble];
}

static void charge(ol_call *call, uint64_t *account, uint64_t until)
{
    if (call->charged_until != 0 && until > call->charged_until)
        *account += until - call->charged_until;
    call->charged_until = ol_max(call->charged_until, until);
}

/* ---- One attempt ---- */

uint64_t ol_attempt_begin(ol_call *call, uint64_t now)
{
    ol_ceiling *ceiling = ceiling_of(call);
    ol_attempt_drop(call);
    charge(call, account_of(&call->timing, call->held_up_by, &call->timing.failing), now);
    call->progress = 0;
    call->progressed_at = now;
    call->sent_until = now;
    call->unacknowledged = 0;
    if (call->is_hurried)
        return 0;
    uint64_t opens_at = ceiling->home_closed_until;
    if (now < opens_at && !ol_way_is_away(call)) {
        call->held_up_by = OL_TROUBLE_THROTTLED;
        return opens_at;
    }
    bool has_connection = ol_ceiling_is_set(ceiling) &&
                          ol_connections_have_idle(call->exchange.pool, call->target->endpoint);
    uint64_t later = ol_ceiling_enter(ceiling, &call->seat, has_connection, now);
    call->held_up_by = later != 0 ? ceiling->trouble : OL_TROUBLE_NONE;
    return later;
}

void ol_attempt_drop(ol_call *call)
{
    if (call->seat.is_taken)
        ol_ceiling_leave(ceiling_of(call), &call->seat);
}

void ol_attempt_pass(ol_call *call, uint64_t now)
{
    charge(call, &call->timing.waiting, now);
    ol_attempt_drop(call);
}

static bool is_unproven(const ol_exchange *exchange)
{
    return !exchange->was_reused && !ol_exchange_was_answered(exchange);
}

static void note_being_served(ol_call *call, uint64_t now)
{
    if (call->was_stuck && now < call->exchange.started_at + PROMPT)
        ol_ceiling_note_ignored(ceiling_of(call));
    call->was_stuck = false;
}

/* The kernel takes megabytes of a body at once, and a slow link then needs many seconds for them.
 */
static void note_progress(ol_call *call, uint64_t now)
{
    const ol_exchange *exchange = &call->exchange;
    bool was_answered = ol_exchange_was_answered(exchange);
    bool is_sending = exchange->body_size > 0 && exchange->was_connected && !was_answered;
    uint64_t progress = ol_exchange_progress(exchange);
    uint64_t unacknowledged = is_sending ? ol_connection_unacknowledged(exchange->connection) : 0;
    bool has_drained = is_sending && call->progress > 0 &&
                       unacknowledged < call->unacknowledged + (progress - call->progress);
    if (progress != call->progress || has_drained) {
        call->progressed_at = was_answered || has_drained ? now : exchange->sent_at;
        /* The first bytes of a request go as far as the peer's kernel even if nobody reads them. */
        if (was_answered ? exchange->status < 300 : has_drained) {
            ol_ceiling_note_movement(ceiling_of(call), &call->seat, now);
            note_being_served(call, now);
        }
    }
    if (!was_answered)
        call->sent_until = call->progressed_at;
    call->progress = progress;
    call->unacknowledged = unacknowledged;
}

/* Where new connections are ignored, silence on one is no sign of work. It is doubted only once,
 * since the server may be slow as well. */
static bool may_be_at_work(const ol_call *call)
{
    return call->is_slow_to_answer &&
           !(call->seat.may_be_ignored && is_unproven(&call->exchange) && call->setbacks == 0);
}

static uint64_t allowed_silence(const ol_call *call)
{
    const ol_exchange *exchange = &call->exchange;
    uint64_t allowed = call->timeout;
    if (!exchange->was_connected)
        allowed = ol_clamp(CONNECT_TIMEOUT, allowed / 3, allowed);
    if (call->seat.is_starved)
        allowed *= TIMEOUTS_IN_A_QUEUE;
    if (!exchange->was_connected || !ol_exchange_is_request_out(exchange) ||
        call->unacknowledged > 0)
        return allowed;
    if (may_be_at_work(call))
        return TIMEOUTS_AT_WORK * call->timeout;
    if (exchange->body_size == 0 || ol_exchange_was_answered(exchange))
        return allowed;
    /* A relay may still hold part of the body, and passes it on no faster than it took the rest. */
    uint64_t sending = call->sent_until - ol_min(exchange->connected_at, call->sent_until);
    return ol_max(allowed, ol_min(call->timeout + sending, TIMEOUTS_IN_A_QUEUE * call->timeout));
}

/* Giving up costs little if the server has not taken a large body. The server may simply be slow,
 * so it is done only a few times, and later each time. */
static bool is_worth_replacing(const ol_call *call, uint64_t now)
{
    return call->seat.is_stuck && call->may_hedge && is_unproven(&call->exchange) &&
           (call->exchange.body_size < OL_MIB || call->unacknowledged > 0) &&
           call->replacements + 1 < ol_min(call->max_attempts, MOST_REPLACEMENTS) &&
           now - call->progressed_at >= OL_SECOND << call->replacements >> 1;
}

ol_health ol_attempt_check(ol_call *call, uint64_t now)
{
    note_progress(call, now);
    ol_silence silence = {.since = call->progressed_at,
                          .timeout = call->timeout,
                          .is_unproven = is_unproven(&call->exchange),
                          .is_telling = call->replacements > 0 || !call->may_hedge};
    /* A server that is at work on a slow request says nothing of the link. */
    if (!call->is_slow_to_answer || silence.is_unproven)
        ol_ceiling_note_silence(ceiling_of(call), &call->seat, &silence, now);
    uint64_t allowed = allowed_silence(call);
    if (now - call->progressed_at < allowed) {
        if (!is_worth_replacing(call, now))
            return OL_ATTEMPT_GOES_ON;
        call->replacements++;
        call->was_stuck = true;
        call->held_up_by = call->seat.starved_by;
        return OL_ATTEMPT_IS_STUCK;
    }
    ol_error_set("timed out: no %s for %.3g s",
                 call->exchange.was_connected ? "progress" : "connection",
                 (double)allowed / OL_SECOND);
    return OL_ATTEMPT_TIMED_OUT;
}

void ol_attempt_succeed(ol_call *call, uint64_t now)
{
    const ol_exchange *exchange = &call->exchange;
    ol_timing *timing = &call->timing;
    uint64_t sent_at = exchange->body_size > 0 ? ol_max(exchange->sent_at, call->sent_until)
                                               : exchange->started_at;
    uint64_t wait = exchange->replied_at - ol_min(sent_at, exchange->replied_at);
    uint64_t *moving =
        call->seat.starved_by == OL_TROUBLE_CONGESTED ? &timing->congested : &timing->moving;
    charge(call, moving, sent_at);
    charge(call, account_of(timing, call->seat.starved_by, &timing->waiting), exchange->replied_at);
    charge(call, moving, now);
    timing->replies++;
    if (exchange->body_sent + exchange->body_received > 0)
        timing->shortest_wait = wait;
    note_being_served(call, now);
    ol_ceiling_note_reply(ceiling_of(call), &call->seat, wait, now);
    ol_attempt_drop(call);
}

/* ---- After a failure ---- */

/* Between half and all of a doubling pause, so that clients refused together come back apart. */
static uint64_t backoff(unsigned setbacks, unsigned factor)
{
    uint64_t pause =
        factor * ol_min(FIRST_BACKOFF << ol_clamp(setbacks, 1, 16) >> 1, LONGEST_BACKOFF);
    uint64_t noise = ol_now();
    (void)!getrandom(&noise, sizeof noise, GRND_NONBLOCK);
    return pause / 2 + noise % (pause / 2);
}

static void slow_down(ol_call *call, uint64_t stated_wait, uint64_t now)
{
    ol_count(&call->target->client->counters.throttles, 1);
    /* Calls that have queued behind a throttled one do not each wait as long again. */
    uint64_t since = ol_ceiling_track_throttling(ceiling_of(call), call->exchange.started_at, now);
    if (call->throttled_since == 0)
        call->throttled_since = since;
    if (now + stated_wait - since >= LONGEST_THROTTLING)
        stated_wait = 0;
    call->held_up_by = OL_TROUBLE_THROTTLED;
    /* The window and the ceiling are then those of the servers that have the bytes. */
    if (stated_wait > 0 && call->target->endpoint->has_redirected && !ol_way_is_away(call)) {
        ol_ceiling_close_home(ceiling_of(call), now + stated_wait);
        return;
    }
    if (call->pace)
        ol_pace_note_throttling(call->pace, now);
    if (call->pace || stated_wait > 0)
        ol_ceiling_note_throttling(ceiling_of(call),
                                   call->pace ? atomic_load(&call->pace->window) : UINT_MAX,
                                   now - call->exchange.started_at, stated_wait, now);
}

/* Whether the endpoint has served others since the call's last failure, or this attempt's start. */
static bool are_others_served(const ol_call *call)
{
    uint64_t since = call->failed_at != 0 ? call->failed_at : call->exchange.started_at;
    uint64_t moved_at = ceiling_of(call)->moved_at;
    return moved_at > since && moved_at != call->progressed_at;
}

/* Whether the attempt failed for want of room at the server or on the link, as far as can be told.
 */
static bool was_crowded_out(ol_call *call, ol_decision decision, bool has_stalled, uint64_t now)
{
    ol_ceiling *ceiling = ceiling_of(call);
    bool is_served = are_others_served(call) || (!has_stalled && ceiling->proven > 0);
    bool was_refused = is_unproven(&call->exchange) && decision.retry != OL_RETRY_CORRECTED;
    /* A large store drops a connection now and then, but not the same request's twice. */
    if (was_refused && is_served && (call->was_refused || has_stalled)) {
        ol_ceiling_note_refusal(ceiling, now);
        call->held_up_by = OL_TROUBLE_CROWDED;
    }
    call->was_refused = was_refused;
    return (was_refused && is_served) ||
           (decision.retry == OL_RETRY_SLOW_DOWN && are_others_served(call));
}

static bool outlasts_throttling(ol_call *call, uint64_t stated_wait, uint64_t now)
{
    const objlane_client *client = call->target->client;
    uint64_t lasted = now + stated_wait - call->throttled_since;
    if (call->max_attempts < client->network->max_attempts || lasted >= LONGEST_THROTTLING)
        return false;
    if (lasted >= THROTTLING_WORTH_A_WARNING && ol_ceiling_claim_warning(ceiling_of(call), now))
        ol_log(&client->logger, OBJLANE_LOG_WARNING, "%s: %s; trying again for up to %d s",
               call->target->url.shown, objlane_last_error(),
               (int)((call->throttled_since + LONGEST_THROTTLING - now) / OL_SECOND));
    return true;
}

static bool count_failure(ol_call *call, ol_retry retry, bool has_stalled)
{
    call->failures++;
    call->stalls += has_stalled;
    return call->failures < call->max_attempts && call->stalls < MOST_STALLS &&
           (retry != OL_RETRY_BRIEFLY || call->failures < BRIEF_ATTEMPTS);
}

static bool plan_retry(ol_call *call, ol_decision decision, bool has_stalled, bool was_starved,
                       uint64_t *pause)
{
    uint64_t now = ol_now();
    uint64_t stated = ol_min(ol_stated_wait(&call->exchange.reply, time(NULL)),
                             decision.retry == OL_RETRY_SLOW_DOWN ? LONGEST_STATED_WAIT
                                                                  : LONGEST_WAIT_AFTER_FAULT);
    if (decision.retry == OL_RETRY_SLOW_DOWN)
        slow_down(call, stated, now);
    bool is_excusable = was_crowded_out(call, decision, has_stalled, now) || was_starved;
    bool is_patient = !call->is_hurried && !call->target->client->network->has_set_attempts;
    call->failed_at = now;
    call->setbacks++;
    *pause = call->is_hurried ? ol_min(stated, call->timeout) : stated;
    if (is_patient && decision.retry == OL_RETRY_SLOW_DOWN &&
        (stated > 0 || ol_is_deliberate_throttling(call))) {
        if (outlasts_throttling(call, stated, now)) {
            *pause += backoff(call->setbacks + 1, 1);
            return true;
        }
        if (now + stated - call->throttled_since >= LONGEST_THROTTLING)
            return false;
    }
    if (is_patient && is_excusable && call->excuses < MOST_EXCUSES) {
        call->excuses += has_stalled ? EXCUSES_PER_STALL : 1;
        *pause += backoff(1 + call->setbacks / 3, 1);
        return true;
    }
    *pause += backoff(call->failures + 1, decision.retry == OL_RETRY_SLOW_DOWN ? 2 : 1);
    return count_failure(call, decision.retry, has_stalled);
}

bool ol_attempt_fail(ol_call *call, ol_decision decision, bool has_stalled, uint64_t *pause)
{
    bool was_starved = has_stalled && call->seat.is_starved;
    ol_attempt_drop(call);
    *pause = 0;
    if (call->has_advanced) {
        charge(call, &call->timing.moving, has_stalled ? call->progressed_at : ol_now());
        call->failures = call->stalls = call->corrections = call->excuses = call->setbacks = 0;
        call->throttled_since = 0;
    }
    call->has_advanced = false;
    if (decision.retry == OL_RETRY_NEVER)
        return false;
    if (decision.retry == OL_RETRY_CORRECTED || decision.retry == OL_RETRY_DIAGNOSE)
        return ++call->corrections <= MOST_CORRECTIONS;
    return plan_retry(call, decision, has_stalled, was_starved, pause);
}
