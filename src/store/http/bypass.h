/* Reads a large body from its socket straight to where it is wanted. libcurl reads into a buffer of
 * its own, and copying out of that costs a quarter of a download's CPU time.
 *
 * libcurl still connects, sends the request and parses the reply's head. If the connection is plain
 * TCP and the body has a stated length, the socket is then taken from it. Afterwards the socket
 * waits among the idle ones, and is handed to libcurl when that next wants a connection. */
#ifndef OL_STORE_HTTP_BYPASS_H
#define OL_STORE_HTTP_BYPASS_H

#include "store/http/exchange.h"

void ol_bypass_prepare(ol_exchange *exchange, const ol_exchange_request *request);

bool ol_bypass_has_idle(ol_exchange *exchange);

/* An idle socket for libcurl to own, or -1. */
int ol_bypass_find_idle(ol_exchange *exchange);

/* Some of the body has come through libcurl. Reading goes on once libcurl has returned. */
void ol_bypass_consider(ol_exchange *exchange);

/* For an open exchange. */
void ol_bypass_close(ol_exchange *exchange);

#endif
