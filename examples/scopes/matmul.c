/* Fetches pairs of matrices, multiplies them with cuBLAS and stores the products, double-buffered:
 * while one pair is multiplied, the next arrives and the last two products leave.
 *
 *     matmul FOLDER_URL [ORDER [ROUNDS]] */
#include <cublas_v2.h>

#include "../example.h"

enum {
    INPUTS = 4,
    PRODUCTS = 3,      /* two that are leaving, and the one being computed */
    MOST_REPEATS = 200 /* keeps every sum exact in a float */
};

typedef struct job {
    objlane_client *client;
    const char *folder;
    int order;
    uint64_t bytes; /* of one matrix */
    int rounds;
    int repeats; /* of each multiplication, so that it takes as long as a round's I/O */
    float *inputs[INPUTS];
} job;

/* One half of the double buffer. */
typedef struct pair {
    void *factors[2];
    objlane_operation *gets[2];
} pair;

static const char *url_of(const job *work, const char *name, int number)
{
    static char url[4096];
    snprintf(url, sizeof url, "%s/%s-%d", work->folder, name, number);
    return url;
}

static int input_of(int round, int factor)
{
    return (factor == 0 ? round : round / INPUTS) % INPUTS;
}

static objlane_status create_cublas(void *context, objlane_scope *scope, void **handle)
{
    (void)context, (void)scope;
    return cublasCreate((cublasHandle_t *)handle) == CUBLAS_STATUS_SUCCESS ? OBJLANE_OK
                                                                           : OBJLANE_ERR_DEVICE;
}

static void destroy_cublas(void *handle)
{
    cublasDestroy(handle);
}

static void multiply(const job *work, objlane_scope *scope, const pair *in, void *product)
{
    void *handle;
    int n = work->order;
    check(objlane_scope_resource(scope, "cublas", create_cublas, destroy_cublas, NULL, &handle));
    require(!cublasSetStream(handle, objlane_scope_stream(scope)), "cublasSetStream failed");
    for (int i = 0; i < work->repeats; i++)
        require(!cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &(float){1}, in->factors[0],
                             n, in->factors[1], n, &(float){i > 0}, product, n),
                "cublasSgemm failed");
}

/* The factors are overwritten only after the kernels queued so far have read them. */
static void start_fetch(const job *work, objlane_scope *scope, pair *into, int round)
{
    objlane_request request = {.struct_size = sizeof request, .scope = scope};
    for (int i = 0; i < 2; i++)
        check(objlane_start_get(work->client, url_of(work, "input", input_of(round, i)),
                                &(objlane_extent){0, work->bytes, into->factors[i]}, 1, &request,
                                &into->gets[i]));
}

/* This returns at once, and sends what the kernels queued so far will have written. */
static void start_store(const job *work, objlane_scope *scope, void *product, int round,
                        objlane_operation **put)
{
    objlane_request request = {.struct_size = sizeof request, .scope = scope};
    check(objlane_start_put(work->client, url_of(work, "product", round),
                            &(objlane_extent){0, work->bytes, product}, 1, &request, put));
}

static void join(objlane_operation **operation)
{
    if (*operation)
        check(objlane_wait(*operation, OBJLANE_FOREVER, NULL));
    objlane_operation_free(*operation);
    *operation = NULL;
}

/* Returns the seconds for each round. */
static double run(const job *work, int rounds, bool with_io, bool with_compute)
{
    objlane_scope *scope;
    pair pairs[2] = {0};
    void *products[PRODUCTS];
    objlane_operation *puts[2] = {NULL, NULL};
    check(objlane_scope_begin(work->client, 0, NULL, &scope));
    for (int i = 0; i < 4; i++)
        check(objlane_scope_upload(scope, work->inputs[i], work->bytes,
                                   &pairs[i / 2].factors[i % 2]));
    for (int i = 0; i < PRODUCTS; i++)
        check(objlane_scope_scratch(scope, work->bytes, &products[i]));
    check(objlane_scope_synchronize(scope));

    double start = now();
    for (int round = 0; with_io && round < 2; round++)
        start_fetch(work, scope, &pairs[round], round);
    for (int round = 0; round < rounds; round++) {
        pair *current = &pairs[round % 2];
        void *product = products[round % PRODUCTS];
        join(&current->gets[0]);
        join(&current->gets[1]);
        if (with_compute)
            multiply(work, scope, current, product);
        if (with_io && round + 2 < rounds)
            start_fetch(work, scope, current, round + 2);
        join(&puts[round % 2]); /* which frees the next round's product */
        if (with_io)
            start_store(work, scope, product, round, &puts[round % 2]);
    }
    join(&puts[0]);
    join(&puts[1]);
    check(objlane_scope_synchronize(scope));
    double seconds = now() - start;
    check(objlane_scope_end(scope));
    return seconds / rounds;
}

static void make_inputs(job *work)
{
    uint32_t state = 1;
    for (int i = 0; i < INPUTS; i++) {
        work->inputs[i] = allocate(work->client, OBJLANE_MEMORY_HOST, work->bytes);
        for (uint64_t at = 0; at < work->bytes / sizeof(float); at++) {
            state = state * 1664525U + 1013904223U;
            work->inputs[i][at] = (float)((state >> 16) % 5) - 2;
        }
        check(objlane_put(work->client, url_of(work, "input", i),
                          &(objlane_extent){0, work->bytes, work->inputs[i]}, 1, NULL, NULL));
    }
}

static void remove_all(const job *work, const char *name, int count)
{
    for (int i = 0; i < count; i++)
        check(objlane_remove(work->client, url_of(work, name, i), NULL));
}

/* result = vector x matrix, with the matrix in column order. */
static void apply(const double *vector, const float *matrix, size_t n, double *result)
{
    for (size_t column = 0; column < n; column++) {
        double sum = 0;
        for (size_t row = 0; row < n; row++)
            sum += vector[row] * matrix[column * n + row];
        result[column] = sum;
    }
}

/* Freivalds' check of each stored product: x C = (x A) B, exactly, since all are whole numbers. */
static void verify(const job *work)
{
    size_t n = (size_t)work->order;
    float *product = allocate(work->client, OBJLANE_MEMORY_HOST, work->bytes);
    double *x = allocate(work->client, OBJLANE_MEMORY_HOST, 4 * n * sizeof *x);
    double *xa = x + n;
    double *xab = x + 2 * n;
    double *xc = x + 3 * n;
    for (size_t i = 0; i < n; i++)
        x[i] = (double)(1 + i * 7919 % 1009);
    for (int round = 0; round < work->rounds; round++) {
        check(objlane_get(work->client, url_of(work, "product", round),
                          &(objlane_extent){0, work->bytes, product}, 1, NULL, NULL));
        apply(x, work->inputs[input_of(round, 0)], n, xa);
        apply(xa, work->inputs[input_of(round, 1)], n, xab);
        apply(x, product, n, xc);
        for (size_t i = 0; i < n; i++)
            require(xc[i] == work->repeats * xab[i], "a stored product is wrong");
    }
}

int main(int count, char **arguments)
{
    require(count >= 2 && count <= 4, "usage: matmul FOLDER_URL [ORDER [ROUNDS]]");
    long order = count > 2 ? strtol(arguments[2], NULL, 10) : 4096;
    long rounds = count > 3 ? strtol(arguments[3], NULL, 10) : 60;
    require(order >= 1 && order <= 16384 && rounds >= 2 && rounds <= 100000,
            "ORDER is from 1 to 16384, and ROUNDS from 2 to 100000");
    job work = {.folder = arguments[1], .order = (int)order, .rounds = (int)rounds, .repeats = 1};
    work.bytes = (uint64_t)(order * order) * sizeof(float);
    check(objlane_open(NULL, &work.client));
    make_inputs(&work);

    run(&work, 2, true, true); /* warms up */
    remove_all(&work, "product", 2);
    double io = run(&work, work.rounds, true, false);
    remove_all(&work, "product", work.rounds);
    double repeats = io / run(&work, work.rounds, false, true) + 0.5;
    work.repeats = repeats < 1 ? 1 : repeats > MOST_REPEATS ? MOST_REPEATS : (int)repeats;
    double compute = run(&work, work.rounds, false, true);
    double both = run(&work, work.rounds, true, true);
    verify(&work);
    remove_all(&work, "product", work.rounds);
    remove_all(&work, "input", INPUTS);
    objlane_close(work.client);

    printf("%d rounds: fetch two matrices of order %d, multiply %d times, store the product\n",
           work.rounds, work.order, work.repeats);
    printf("  I/O alone      %7.2f ms a round\n  compute alone  %7.2f ms\n", io * 1e3,
           compute * 1e3);
    printf("  both           %7.2f ms, %.2f times the longer; every product verified\n", both * 1e3,
           both / (io > compute ? io : compute));
    return 0;
}
