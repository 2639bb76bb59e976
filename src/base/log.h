/* Messages for the caller's log callback. Never pass a secret or an RDMA token. */
#ifndef OL_BASE_LOG_H
#define OL_BASE_LOG_H

#include "base/error.h"

typedef struct ol_logger {
    objlane_log_fn *write; /* NULL for silence */
    void *context;
    objlane_log_level level;
} ol_logger;

void ol_log(const ol_logger *logger, objlane_log_level level, const char *format, ...)
    OL_PRINTF(3, 4);

#endif
