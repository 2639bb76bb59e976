/* The framing of HTTP replies, however their bytes are cut up. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "replies.h"

#define OK "HTTP/1.1 200 OK\r\n"
#define CHUNKED OK "Transfer-Encoding: chunked\r\n\r\n"

typedef struct example {
    const char *wire;
    const char *body;
    size_t surplus;
    ol_reply_stage stage;
    int status;
    bool keeps_connection;
    bool answers_head;
} example;

static const example sound[] = {
    {OK "Content-Length: 3\r\n\r\nabc", "abc", 0, OL_REPLY_ENDED, 200, true, false},
    {OK "Content-Length: 3\r\n\r\nabcde", "abc", 2, OL_REPLY_ENDED, 200, true, false},
    {OK "Content-Length: 3\r\n\r\nab", "ab", 0, OL_REPLY_SIZED_BODY, 200, true, false},
    {OK "Content-Length: 3\r\n\r\n", "", 0, OL_REPLY_ENDED, 200, true, true},
    {OK "Content-Length: 1\r\ncontent-length:1\r\n\r\na", "a", 0, OL_REPLY_ENDED, 200, true, false},
    {OK "Content-Length: 0\r\nConnection: Close\r\n\r\n", "", 0, OL_REPLY_ENDED, 200, false, false},
    {OK "\r\n\r\nall\r\n", "\r\nall\r\n", 0, OL_REPLY_OPEN_BODY, 200, true, false},
    {"HTTP/1.0 404\nContent-Length: 1\n\n\n", "\n", 0, OL_REPLY_ENDED, 404, false, false},
    {"HTTP/1.1 204 None\r\n\r\n", "", 0, OL_REPLY_ENDED, 204, true, false},
    {"HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n", "", 0, OL_REPLY_ENDED, 304, true, false},
    {"HTTP/1.1 103 Hint\r\nContent-Length: 9\r\n\r\n" OK "Content-Length: 1\r\n\r\na", "a", 0,
     OL_REPLY_ENDED, 200, true, false},
    {CHUNKED "2\r\n\r\n\r\n0A ;x=1\r\n0123456789\r\n0\r\nContent-Length: 5\r\n\r\n!",
     "\r\n0123456789", 1, OL_REPLY_ENDED, 200, true, false},
    {CHUNKED "1\r\na\r\n0\r\n", "a", 0, OL_REPLY_TRAILERS, 200, true, false},
    {CHUNKED, "", 0, OL_REPLY_ENDED, 200, true, true},
    {OK "Content-Length: 1\r\nTransfer-Encoding: Chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n", "ab", 0,
     OL_REPLY_ENDED, 200, false, false},
};

static const char *const unsound[] = {
    "\x15\x03\x01",
    "HTTP/2 200\r\n",
    "HTTP/1.1 20 OK\r\n",
    "HTTP/1.1 2000 OK\r\n",
    "HTTP/1.1 200OK\r\n",
    "HTTP/1.1 101 Switching\r\n",
    OK "Content-Length: 1\r\nContent-Length: 2\r\n\r\n",
    OK "Content-Length: -1\r\n\r\n",
    OK "Content-Length: 1x\r\n\r\n",
    OK "Content-Length:\r\n\r\n",
    OK "Content-Length: 18446744073709551615\r\n\r\n",
    OK "Transfer-Encoding: gzip, chunked\r\n\r\n",
    OK "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n",
    OK "Transfer-Encoding : chunked\r\n\r\n",
    OK "Transfer-Encoding:\r\n chunked\r\n\r\n",
    CHUNKED "\r\n",
    CHUNKED "0x1\r\n",
    CHUNKED "-1\r\n",
    CHUNKED "10000000000000001\r\n",
    CHUNKED "1\r\nab\r\n",
};

static void sound_replies_give_their_body(void **state)
{
    (void)state;
    for (const example *each = sound; each < sound + OL_COUNT_OF(sound); each++) {
        size_t length = strlen(each->wire);
        for (size_t step = 1; step <= length; step++) {
            parsed_reply found;
            parse_reply(each->wire, length, step, each->answers_head, &found);
            assert_int_equal(found.status, OBJLANE_OK);
            assert_string_equal(ol_text_string(&found.body), each->body);
            assert_int_equal(length - found.used, each->surplus);
            assert_int_equal(found.reply.stage, each->stage);
            assert_int_equal(found.reply.status, each->status);
            assert_int_equal(found.reply.keeps_connection, each->keeps_connection);
            free_parsed_reply(&found);
        }
    }
}

static void doubtful_framing_is_refused(void **state)
{
    (void)state;
    for (size_t i = 0; i < OL_COUNT_OF(unsound); i++) {
        for (size_t step = 1; step <= strlen(unsound[i]); step++) {
            parsed_reply found;
            parse_reply(unsound[i], strlen(unsound[i]), step, false, &found);
            if (found.status != OBJLANE_ERR_SERVER)
                fail_msg("accepted: %s", unsound[i]);
            free_parsed_reply(&found);
        }
    }
}

static void no_line_goes_on_for_ever(void **state)
{
    (void)state;
    static char wire[256 << 10];
    const char *const starts[] = {"HTTP/1.1 200 ", OK, CHUNKED, CHUNKED "0\r\n"};
    for (size_t i = 0; i < OL_COUNT_OF(starts); i++) {
        memset(wire, '0', sizeof wire);
        memcpy(wire, starts[i], strlen(starts[i]));
        parsed_reply found;
        parse_reply(wire, sizeof wire, 1000, false, &found);
        assert_int_equal(found.status, OBJLANE_ERR_SERVER);
        free_parsed_reply(&found);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sound_replies_give_their_body),
        cmocka_unit_test(doubtful_framing_is_refused),
        cmocka_unit_test(no_line_goes_on_for_ever),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
