/* CRCs of device memory, computed by the GPU that holds it. */
#ifndef OL_MEMORY_DEVICE_CHECKSUM_H
#define OL_MEMORY_DEVICE_CHECKSUM_H

#include "memory/piece.h"
#include "memory/workspace.h"

/* Whether the GPU can be entered and has the kernel. */
bool ol_device_can_checksum(int device);

/* Extends *crc, as ol_crc_update() does, over the next pieces of a gapless range that are on the
 * workspace's GPU, and moves the cursor past them. One call is one launch of a few GiB at most, and
 * waits for nothing else. After a failure neither has changed; it is OBJLANE_ERR_UNSUPPORTED where
 * the kernel is absent or cannot reach the memory. */
objlane_status ol_device_checksum(ol_workspace *workspace, objlane_checksum kind, ol_cursor *cursor,
                                  uint64_t *crc);

#endif
