#include "http.h"

#include <arpa/inet.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

const char *header(const message *m, const char *name)
{
    for (size_t i = 0; i < m->header_count; i++) {
        if (strcasecmp(m->headers[i].name, name) == 0)
            return m->headers[i].value;
    }
    return NULL;
}

void remove_headers(message *m, const char *prefix)
{
    for (size_t i = m->header_count; i-- > 0;) {
        if (strncasecmp(m->headers[i].name, prefix, strlen(prefix)) == 0) {
            free(m->headers[i].name);
            free(m->headers[i].value);
            m->headers[i] = m->headers[--m->header_count];
        }
    }
}

void set_header(message *m, const char *name, const char *format, ...)
{
    char *value = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&value, format, arguments);
    va_end(arguments);
    size_t i = 0;
    while (i < m->header_count && strcasecmp(m->headers[i].name, name) != 0)
        i++;
    if (length < 0 || i == MOST_HEADERS)
        abort();
    if (i == m->header_count)
        m->headers[m->header_count++].name = strdup(name);
    else
        free(m->headers[i].value);
    m->headers[i].value = value;
}

void set_body(message *m, char *body, size_t length)
{
    free(m->body);
    m->body = body;
    m->length = length;
}

message s3_error(int status, const char *code, const char *words)
{
    message reply = {.status = status};
    int length =
        asprintf(&reply.body, "<Error><Code>%s</Code><Message>%s</Message></Error>", code, words);
    if (length < 0)
        abort();
    reply.length = (size_t)length;
    return reply;
}

void free_message(message *m)
{
    remove_headers(m, "");
    free(m->body);
    *m = (message){0};
}

static bool read_headers(FILE *connection, message *m)
{
    char line[8192];
    while (fgets(line, sizeof line, connection)) {
        line[strcspn(line, "\r\n")] = '\0';
        char *colon = strchr(line, ':');
        if (!colon)
            return true;
        *colon++ = '\0';
        set_header(m, line, "%s", colon + strspn(colon, " "));
    }
    return false;
}

/* Without a length a request has no body, and a reply's runs to the end of the connection. */
static bool read_body(FILE *connection, message *m)
{
    const char *declared = header(m, "content-length");
    size_t capacity = declared ? strtoull(declared, NULL, 10) : m->status ? 1 << 20 : 0;
    m->body = malloc(capacity + 1);
    m->length = fread(m->body, 1, capacity, connection);
    return !declared || m->length == capacity;
}

bool read_request(FILE *connection, message *request)
{
    return fscanf(connection, "%15s %4095s %*[^\n]", request->method, request->target) == 2 &&
           fgetc(connection) == '\n' && read_headers(connection, request) &&
           read_body(connection, request);
}

static bool send_all(int socket, const char *bytes, size_t length)
{
    return length == 0 || send(socket, bytes, length, MSG_NOSIGNAL) == (ssize_t)length;
}

static bool send_message(int socket, const char *first_line, const message *m, bool keeps_length)
{
    char *head = NULL;
    size_t head_length = 0;
    FILE *out = open_memstream(&head, &head_length);
    fprintf(out, "%s\r\n", first_line);
    for (size_t i = 0; i < m->header_count; i++) {
        if (keeps_length || strcasecmp(m->headers[i].name, "content-length") != 0)
            fprintf(out, "%s: %s\r\n", m->headers[i].name, m->headers[i].value);
    }
    if (!keeps_length)
        fprintf(out, "Content-Length: %zu\r\n", m->length);
    fputs("\r\n", out);
    fclose(out);
    bool sent = send_all(socket, head, head_length) && send_all(socket, m->body, m->length);
    free(head);
    return sent;
}

bool send_reply(int socket, const message *request, const message *reply)
{
    char first_line[32];
    snprintf(first_line, sizeof first_line, "HTTP/1.1 %d -", reply->status);
    return send_message(socket, first_line, reply, strcmp(request->method, "HEAD") == 0);
}

static bool read_reply(FILE *connection, const message *request, message *reply)
{
    char line[256];
    if (!fgets(line, sizeof line, connection) || !strchr(line, ' '))
        return false;
    reply->status = (int)strtol(strchr(line, ' '), NULL, 10);
    return read_headers(connection, reply) &&
           (strcmp(request->method, "HEAD") == 0 || read_body(connection, reply));
}

/* HTTP/1.0 keeps the store from chunking its reply. */
message ask_store(const char *address, int port, const message *request)
{
    struct sockaddr_in store = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    inet_pton(AF_INET, address, &store.sin_addr);
    char first_line[sizeof request->target + 32];
    snprintf(first_line, sizeof first_line, "%s %s HTTP/1.0", request->method, request->target);
    FILE *connection = fdopen(socket(AF_INET, SOCK_STREAM, 0), "r");
    message reply = {0};
    if (connect(fileno(connection), (struct sockaddr *)&store, sizeof store) == 0)
        send_message(fileno(connection), first_line, request, false);
    if (!read_reply(connection, request, &reply)) {
        free_message(&reply);
        reply.status = 502;
    }
    fclose(connection);
    remove_headers(&reply, "connection");
    return reply;
}
