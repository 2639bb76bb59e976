/* Just enough HTTP for the gateway: whole messages, with lengths and no chunks. */
#ifndef GATEWAY_HTTP_H
#define GATEWAY_HTTP_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum {
    MOST_HEADERS = 64
};

/* A request or a reply. It owns its strings and its body. Zero is empty. */
typedef struct message {
    char method[16];
    char target[4096];
    int status; /* 0 in a request */
    struct {
        char *name;
        char *value;
    } headers[MOST_HEADERS];
    size_t header_count;
    char *body;
    size_t length;
} message;

bool read_request(FILE *connection, message *request);
bool send_reply(int socket, const message *request, const message *reply);

/* Asks the store behind the gateway. The reply is 502 if it cannot be reached. */
message ask_store(const char *address, int port, const message *request);

/* NULL if absent. */
const char *header(const message *m, const char *name);
void set_header(message *m, const char *name, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void remove_headers(message *m, const char *prefix);

/* Takes over `body`, which may be NULL. */
void set_body(message *m, char *body, size_t length);

message s3_error(int status, const char *code, const char *words);
void free_message(message *m);

#endif
