/* Makes connections through libcurl: names, proxies, interfaces and the TLS handshake. */
#ifndef OL_STORE_HTTP_DIALER_H
#define OL_STORE_HTTP_DIALER_H

#include <curl/curl.h>
#include <stdatomic.h>

#include "store/http/loop.h"

/* Network interfaces that new connections take in turn. */
typedef struct ol_interfaces {
    char **names; /* in libcurl's spelling */
    size_t count;
    atomic_uint next;
} ol_interfaces;

/* Borrowed for the call that takes it. */
typedef struct ol_destination {
    const char *origin;  /* "https://host:port" */
    const char *proxy;   /* empty for none */
    const char *ca_file; /* either of these two may be NULL */
    const char *ca_directory;
    ol_interfaces *interfaces;
} ol_destination;

/* libcurl's side of one connection. */
typedef struct ol_dial {
    /* Runs once, in a turn of the loop. It may not close any dial. */
    void (*end)(struct ol_dial *dial, CURLcode code);
    CURL *easy;        /* owned */
    int dialed_socket; /* the last that libcurl had watched for it, while it is; else -1 */
    int socket_errno;  /* of the last attempt to make a socket */
    char message[CURL_ERROR_SIZE];
} ol_dial;

/* Belongs to its loop's thread. It takes no descriptors until the first dial. */
typedef struct ol_dialer {
    ol_loop *loop; /* borrowed */
    CURLM *multi;  /* owned */
    int epoll;     /* of libcurl's sockets */
    ol_watch watch;
    ol_timer timer;
} ol_dialer;

void ol_dialer_init(ol_dialer *dialer, ol_loop *loop);

/* Once every dial is closed. */
void ol_dialer_clear(ol_dialer *dialer);

/* `dial` is zeroed but for `end`. Close it whatever the status. */
objlane_status ol_dial_start(ol_dialer *dialer, ol_dial *dial, const ol_destination *destination);

/* Closes the connection, or gives up making it, without running `end`. */
void ol_dial_close(ol_dialer *dialer, ol_dial *dial);

#endif
