/* One HTTP request and its reply: a single attempt, with no judgement of the outcome. */
#ifndef OL_STORE_HTTP_EXCHANGE_H
#define OL_STORE_HTTP_EXCHANGE_H

#include "store/http/headers.h"
#include "store/http/loop.h"

typedef struct ol_exchange ol_exchange;

/* A failure of any hook ends the exchange, and is kept in its `failure`. */
typedef struct ol_exchange_hooks {
    /* The final reply's status and headers are in. */
    objlane_status (*headers)(ol_exchange *exchange);
    objlane_status (*receive)(ol_exchange *exchange, const char *data, size_t length);
    /* Where up to *length of the next bytes should be when `receive` gets them, or NULL. */
    char *(*offer_room)(ol_exchange *exchange, size_t *length);
    objlane_status (*send)(ol_exchange *exchange, char *buffer, size_t capacity, size_t *length);
    /* libcurl is sending the request again, because a reused connection turned out dead. */
    void (*rewind)(ol_exchange *exchange);
    /* The exchange is closed by now, and may be started again. */
    void (*end)(ol_exchange *exchange, CURLcode code);
} ol_exchange_hooks;

/* Borrowed for ol_exchange_start() only. */
typedef struct ol_exchange_request {
    const char *method;
    const char *url;
    const ol_headers *headers;
    bool has_body;
    uint64_t size; /* of that body, or else about that of the reply */
    bool follows_redirects;
    bool needs_new_connection;
    bool wants_bypass;   /* `offer_room` can save a copy of the reply's body */
    const char *proxy;   /* empty for none */
    const char *ca_file; /* any of these three may be NULL */
    const char *ca_directory;
    const char *interface;
} ol_exchange_request;

/* The state of bypass.c. */
typedef struct ol_bypass {
    char origin[OL_ORIGIN_MAX];
    bool is_wanted;
    bool may_claim_idle;
    bool is_active;
    bool may_reuse;      /* the server keeps the connection open */
    bool was_given_idle; /* the connection is one of the idle sockets */
    int claimed_socket;  /* owned; that socket, until libcurl has it */
    int opened_socket;   /* the last that was opened for libcurl */
    int low_water;
    uint64_t body_size;
    ol_watch watch;
    ol_timer timer;
} ol_bypass;

/* Belongs to its loop's thread. Start from zero, and set `hooks` and `loop`. */
struct ol_exchange {
    const ol_exchange_hooks *hooks;
    ol_loop *loop;
    bool forbids_resend; /* libcurl may not send it again when a reused connection dies */
    ol_transfer transfer;
    struct curl_slist *sent_headers; /* owned while open */
    ol_bypass bypass;

    int status; /* of the final reply; 0 until its headers are in */
    ol_headers reply;
    ol_error failure;
    int socket_errno;
    char curl_message[CURL_ERROR_SIZE];

    bool follows_redirects;
    int announced_status;
    unsigned redirects;
    size_t header_bytes;
    unsigned times_sent;
    uint64_t body_size;
    uint64_t body_sent;
    uint64_t body_received;
    uint64_t started_at;
    uint64_t connected_at;
    uint64_t sent_at; /* the request, or its body's last byte so far, went to libcurl */
    uint64_t replied_at;
};

objlane_status ol_exchange_start(ol_exchange *exchange, const ol_exchange_request *request);

bool ol_exchange_is_open(const ol_exchange *exchange);

/* Grows while an open exchange gets anywhere. */
uint64_t ol_exchange_progress(const ol_exchange *exchange);

/* Whether the server may have the whole request, and so may act on it. */
bool ol_exchange_was_sent(const ol_exchange *exchange);

/* Drops the connection of an open exchange, without running `end`. */
void ol_exchange_close(ol_exchange *exchange);
void ol_exchange_free(ol_exchange *exchange);

#endif
