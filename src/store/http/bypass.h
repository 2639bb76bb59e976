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

/* libcurl wants a socket. True means that an idle one will serve, and that libcurl is to be given a
 * datagram socket, which connects without sending anything. CURL_SOCKOPT_ALREADY_CONNECTED would be
 * simpler, but libcurl 7.88 ignores it. */
bool ol_bypass_claim_idle(ol_exchange *exchange);

/* libcurl is about to send: puts the claimed socket in that one's place. False is a failure. */
bool ol_bypass_connected(ol_exchange *exchange);

/* Some of the body has come through libcurl. Reading goes on once libcurl has returned. */
void ol_bypass_consider(ol_exchange *exchange);

/* For an open exchange. */
void ol_bypass_close(ol_exchange *exchange);

#endif
