/* Saves a small model from GPU memory as safetensors, loads it again, and compares the two.
 *
 *     model s3://BUCKET    or    model FOLDER */
#include "example.h"

enum {
    LAYERS = 16,
    WIDTH = 1024,
    LAYER_SIZE = WIDTH * WIDTH * 2,
    MODEL_SIZE = LAYERS * LAYER_SIZE
};

static char names[LAYERS][32];

static void save(objlane_client *client, const char *url, const char *weights)
{
    static const uint64_t shape[] = {WIDTH, WIDTH};
    objlane_tensor tensors[LAYERS];
    for (size_t i = 0; i < LAYERS; i++) {
        snprintf(names[i], sizeof names[i], "layers.%zu.weight", i);
        tensors[i] = (objlane_tensor){.name = names[i],
                                      .dtype = "BF16",
                                      .rank = 2,
                                      .shape = shape,
                                      .size = LAYER_SIZE,
                                      .data = weights + i * LAYER_SIZE};
    }
    check(objlane_tensors_save(client, url, tensors, LAYERS, NULL, NULL));
}

/* Sets the targets' memory, which lies in a buffer that the caller releases. */
static objlane_buffer *load(objlane_client *client, const char *url, objlane_memory_kind kind,
                            objlane_tensor_target targets[LAYERS])
{
    for (size_t i = 0; i < LAYERS; i++)
        targets[i] = (objlane_tensor_target){.name = names[i]};
    objlane_buffer *buffer;
    objlane_load_options options = {
        .struct_size = sizeof options, .buffer = &buffer, .memory_kind = kind};
    objlane_tensors *model;
    check(objlane_tensors_open(client, url, NULL, &model));
    check(objlane_tensors_load(model, targets, LAYERS, &options, NULL));
    objlane_tensors_close(model);
    return buffer;
}

int main(int argc, char **argv)
{
    require(argc == 2, "usage: model s3://BUCKET | FOLDER");
    char url[4096];
    snprintf(url, sizeof url, "%s/objlane-example.safetensors", argv[1]);

    objlane_client *client;
    check(objlane_open(NULL, &client));
    objlane_capability gpu;
    objlane_memory_kind kind = best_memory(client, &gpu);
    char *original = random_bytes(client, MODEL_SIZE);
    char *weights = allocate(client, kind, MODEL_SIZE);
    copy(client, weights, original, MODEL_SIZE);

    printf("A model of %d tensors, %s\n", LAYERS, url);
    double start = now();
    save(client, url, weights);
    print_rate("saved", MODEL_SIZE, start);

    objlane_tensor_target targets[LAYERS];
    start = now();
    objlane_buffer *buffer = load(client, url, kind, targets);
    print_rate("loaded", MODEL_SIZE, start);

    for (size_t i = 0; i < LAYERS; i++)
        require_equal(client, targets[i].memory, original + i * LAYER_SIZE, LAYER_SIZE);
    printf("  verified  every tensor\n");

    objlane_buffer_release(buffer);
    check(objlane_remove(client, url, NULL));
    objlane_close(client);
    return 0;
}
