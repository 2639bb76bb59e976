/* Making a sharded model appear at once. Its shards take names that are free, the index is written
 * after them, and only then are the shards of the model that it replaces removed. */
#ifndef OL_TENSORS_PUBLISH_H
#define OL_TENSORS_PUBLISH_H

#include "tensors/layout.h"

typedef struct ol_publication ol_publication;

/* Looks at what the folder holds, names the shards and prepares the index. `url` is a folder or an
 * index. The caller concludes *publication, even after a failure. */
objlane_status ol_publication_begin(objlane_client *client, const char *url,
                                    const ol_layout *layout, const objlane_request *request,
                                    ol_publication **publication);

/* Valid until the conclusion. */
const char *ol_publication_shard_url(const ol_publication *publication, size_t shard);

void ol_publication_shard_ended(ol_publication *publication, size_t shard, objlane_status status);

/* Starts the index's put. Later calls do nothing. */
objlane_status ol_publication_start_index(ol_publication *publication,
                                          objlane_operation **operation);
void ol_publication_index_ended(ol_publication *publication, objlane_status status);

/* Removes the shards that the stored index certainly does not name, and frees the publication.
 * NULL is fine. */
void ol_publication_conclude(ol_publication *publication);

#endif
