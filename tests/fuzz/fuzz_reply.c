/* How a reply is cut into reads must not change what it means. */
#include "../unit/replies.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    parsed_reply whole;
    parsed_reply pieces;
    parse_reply((const char *)data, size, SIZE_MAX, false, &whole);
    parse_reply((const char *)data, size, 1 + size % 7, false, &pieces);
    require(whole.status == pieces.status && whole.body.length == pieces.body.length);
    require(memcmp(ol_text_string(&whole.body), ol_text_string(&pieces.body), whole.body.length) ==
            0);
    require(whole.status != OBJLANE_OK ||
            (whole.used == pieces.used && whole.reply.stage == pieces.reply.stage));
    free_parsed_reply(&whole);
    free_parsed_reply(&pieces);
    return 0;
}
