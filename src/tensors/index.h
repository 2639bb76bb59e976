/* The index of a sharded model, which says what file holds each tensor. */
#ifndef OL_TENSORS_INDEX_H
#define OL_TENSORS_INDEX_H

#include "tensors/pairs.h"

#define OL_SHARD_SUFFIX ".safetensors"
#define OL_INDEX_SUFFIX ".safetensors.index.json"
#define OL_USUAL_INDEX "model" OL_INDEX_SUFFIX

/* Gives pairs of a tensor's name and its shard's, and refuses a shard outside the index's folder.
 * The caller frees *weights, even after a failure. */
objlane_status ol_index_parse(const char *text, size_t length, ol_pairs *weights);

/* The same, from a URL. */
objlane_status ol_index_fetch(objlane_client *client, const char *url,
                              const objlane_request *request, ol_pairs *weights);

objlane_status ol_index_write(const objlane_pair *weights, size_t count, uint64_t total_size,
                              ol_text *text);

/* For "STEM-00002-of-00005.safetensors", with or without a tag before the dot, gives the length of
 * the stem and the 5. False for any other name. */
bool ol_shard_name_parse(const char *name, size_t *stem_length, uint64_t *shard_count);

#endif
