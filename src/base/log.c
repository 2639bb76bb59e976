#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

void ol_log(const ol_logger *logger, objlane_log_level level, const char *format, ...)
{
    if (!logger->write || level > logger->level)
        return;
    char message[OL_MESSAGE_MAX];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    ol_make_printable(message);
    logger->write(logger->context, level, message);
}
