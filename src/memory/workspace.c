#include "memory/workspace.h"

#include <stdlib.h>

#include "base/error.h"
#include "memory/device.h"

#define SMALL_TRAY_BUDGET (8 * OL_MIB)
#define LARGE_TRAY_BUDGET (24 * OL_MIB)

objlane_status ol_workspace_create(int device, ol_counters *counters, ol_workspace **workspace)
{
    ol_workspace *made = calloc(1, sizeof *made);
    if (!made)
        return ol_fail_no_memory();
    made->device = device;
    ol_streams_init(&made->streams);
    ol_pool_init(&made->device_pool, false, &made->streams, counters);
    ol_pool_init(&made->pinned_pool, true, &made->streams, counters);
    ol_rack_init(&made->small_trays, &made->pinned_pool, OL_SMALL_TRAY, SMALL_TRAY_BUDGET);
    ol_rack_init(&made->large_trays, &made->pinned_pool, OL_LARGE_TRAY, LARGE_TRAY_BUDGET);
    *workspace = made;
    return OBJLANE_OK;
}

void ol_workspace_destroy(ol_workspace *workspace)
{
    if (!workspace)
        return;
    /* If the driver has shut down its calls fail harmlessly, and our own memory is still freed. */
    bool entered = ol_device_enter(workspace->device) == OBJLANE_OK;
    ol_rack_destroy(&workspace->small_trays);
    ol_rack_destroy(&workspace->large_trays);
    ol_pool_destroy(&workspace->pinned_pool);
    ol_pool_destroy(&workspace->device_pool);
    ol_streams_destroy(&workspace->streams);
    if (entered)
        ol_device_leave();
    free(workspace);
}
