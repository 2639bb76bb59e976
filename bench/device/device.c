/* Small copies, scatters, warm scopes and GDRCopy, each beside bare CUDA on the first GPU. The two
 * take turns, the figures are medians, and objlane's bytes are verified. */
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/common.h"
#include "memory/cuda.h"

#define PIECE (4 * KIB)
#define PIECES 4096
#define BYTES (PIECE * PIECES)

static ol_cuda_table cu;
static CUstream stream;
static objlane_client *client;

typedef struct job {
    char *host;
    objlane_span *pieces; /* on the device, and all of one length */
    size_t count;
    bool is_upload;
} job;

typedef void step_fn(const job *work);

static void check(objlane_status status)
{
    if (status != OBJLANE_OK)
        fail("%s", objlane_last_error());
}

static void check_cuda(CUresult result)
{
    if (result != CUDA_SUCCESS)
        fail("CUDA error %u", result);
}

static void start_cuda(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        fail("this benchmark needs a GPU: %s", dlerror());
#define BIND(name, symbol, ...) *(void **)&cu.name = dlsym(library, #symbol);
    OL_CUDA_FUNCTIONS(BIND)
    CUcontext context = NULL;
    check_cuda(cu.cuInit(0));
    check_cuda(cu.cuDevicePrimaryCtxRetain(&context, 0));
    check_cuda(cu.cuCtxPushCurrent(context));
    check_cuda(cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
}

static objlane_counters counters(void)
{
    objlane_counters totals = {.struct_size = sizeof totals};
    check(objlane_read_counters(client, &totals));
    return totals;
}

static void copy_bare(const job *work)
{
    for (size_t i = 0; i < work->count; i++) {
        size_t length = work->pieces[i].length;
        CUdeviceptr device = ol_cuda_address(work->pieces[i].memory);
        char *host = work->host + i * length;
        check_cuda(work->is_upload ? cu.cuMemcpyHtoDAsync(device, host, length, stream)
                                   : cu.cuMemcpyDtoHAsync(host, device, length, stream));
    }
    check_cuda(cu.cuStreamSynchronize(stream));
}

static void copy_ours(const job *work)
{
    objlane_span host = {work->host, work->count * work->pieces->length};
    check(work->is_upload ? objlane_copy(client, work->pieces, work->count, &host, 1, NULL, NULL)
                          : objlane_copy(client, &host, 1, work->pieces, work->count, NULL, NULL));
}

/* Fresh bytes go one way by objlane and the other way by bare CUDA. */
static void verify(job work)
{
    static uint64_t offset;
    size_t size = work.count * work.pieces->length;
    uint64_t *expected = allocate(size, 1);
    bool ours_uploads = work.is_upload;
    make_data(expected, offset += size, size);
    memcpy(work.host, expected, size);
    work.is_upload = true;
    (ours_uploads ? copy_ours : copy_bare)(&work);
    memset(work.host, 0, size);
    work.is_upload = false;
    (ours_uploads ? copy_bare : copy_ours)(&work);
    if (memcmp(work.host, expected, size) != 0)
        fail("the bytes differ");
    free(expected);
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Gives microseconds for each call of the two steps. */
static void race(step_fn *const steps[2], const job *work, int calls, double medians[2])
{
    enum {
        TURNS = 11
    };
    double times[2][TURNS];
    for (int turn = 0; turn < 2 * TURNS; turn++) {
        steps[turn % 2](work);
        double start = now();
        for (int call = 0; call < calls; call++)
            steps[turn % 2](work);
        times[turn % 2][turn / 2] = (now() - start) * 1e6 / calls;
    }
    for (int i = 0; i < 2; i++) {
        qsort(times[i], TURNS, sizeof(double), by_value);
        medians[i] = times[i][TURNS / 2];
    }
}

static void compare_copies(const char *memory, job work)
{
    for (int direction = 0; direction < 2; direction++) {
        double times[2];
        uint64_t gdrcopy_copies = counters().gdrcopy_copies;
        work.is_upload = direction == 0;
        verify(work);
        race((step_fn *[]){copy_bare, copy_ours}, &work, work.count > 1 ? 1 : 200, times);
        printf("  %-9s %6" PRIu64 " B %-4s GPU %10.2f %10.2f  %5.2f times %s, by %s\n", memory,
               work.pieces->length, work.is_upload ? "to" : "from", times[0], times[1],
               work.count > 1 ? times[0] / times[1] : times[1] / times[0],
               work.count > 1 ? "as fast" : "as long",
               counters().gdrcopy_copies > gdrcopy_copies ? "GDRCopy" : "CUDA");
    }
}

static void scope_bare(const job *work)
{
    CUdeviceptr scratch = 0;
    CUdeviceptr uploaded = 0;
    check_cuda(cu.cuMemAlloc(&scratch, 4 * MIB));
    check_cuda(cu.cuMemAlloc(&uploaded, PIECE));
    check_cuda(cu.cuMemsetD8Async(scratch, 0, 4 * MIB, stream));
    check_cuda(cu.cuMemcpyHtoDAsync(uploaded, work->host, PIECE, stream));
    check_cuda(cu.cuMemcpyDtoHAsync(work->host + PIECE, uploaded, PIECE, stream));
    check_cuda(cu.cuStreamSynchronize(stream));
    check_cuda(cu.cuMemFree(uploaded));
    check_cuda(cu.cuMemFree(scratch));
}

static void scope_ours(const job *work)
{
    objlane_copy_options options = {.struct_size = sizeof options};
    objlane_span uploaded = {NULL, PIECE};
    void *scratch = NULL;
    check(objlane_scope_begin(client, 0, stream, &options.scope));
    check(objlane_scope_scratch(options.scope, 4 * MIB, &scratch));
    check(objlane_scope_upload(options.scope, work->host, PIECE, &uploaded.memory));
    check(objlane_copy(client, &(objlane_span){work->host + PIECE, PIECE}, 1, &uploaded, 1,
                       &options, NULL));
    check(objlane_scope_end(options.scope));
}

static void compare_scopes(job work)
{
    double times[2];
    scope_ours(&work);
    if (memcmp(work.host, work.host + PIECE, PIECE) != 0)
        fail("the bytes differ");
    uint64_t before = counters().driver_allocations;
    race((step_fn *[]){scope_bare, scope_ours}, &work, 20, times);
    printf("A warm scope: 4 MiB of scratch, an upload and a download of 4 KiB\n");
    printf("  %-27s %10.2f %10.2f  %" PRIu64 " driver allocations\n", "against cuMemAlloc",
           times[0], times[1], counters().driver_allocations - before);
}

static void compare_gdrcopy(char *pinned, char *device)
{
    objlane_capability capability = {.struct_size = sizeof capability};
    objlane_buffer *buffers[2];
    check(objlane_probe(client, OBJLANE_FEATURE_GDRCOPY, &capability));
    check(objlane_buffer_register(client, device, MIB, NULL, &buffers[0]));
    check(objlane_buffer_register(client, pinned, MIB, NULL, &buffers[1]));
    printf("Latency on registered buffers (%s)\n", capability.detail);
    const uint64_t sizes[] = {8, 2 * KIB, 64 * KIB, 256 * KIB};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        compare_copies("pinned", (job){pinned, &(objlane_span){device, sizes[i]}, 1, false});
    objlane_buffer_release(buffers[0]);
    objlane_buffer_release(buffers[1]);
}

int main(void)
{
    static objlane_span pieces[PIECES];
    void *pinned = NULL;
    char *pageable = allocate(BYTES, 1);
    CUdeviceptr device = 0;
    start_cuda();
    check(objlane_open(NULL, &client));
    check_cuda(cu.cuMemHostAlloc(&pinned, BYTES, 0));
    check_cuda(cu.cuMemAlloc(&device, 2 * BYTES));
    for (size_t i = 0; i < PIECES; i++)
        pieces[i] = (objlane_span){ol_cuda_pointer(device + i * 1237 % PIECES * 2 * PIECE), PIECE};

    printf("%-29s %10s %10s\nA small copy and its wait\n", "Microseconds", "bare CUDA", "objlane");
    compare_copies("pinned", (job){pinned, &(objlane_span){pieces->memory, 8}, 1, false});
    compare_copies("pinned", (job){pinned, pieces, 1, false});
    compare_copies("pageable", (job){pageable, pieces, 1, false});
    printf("%d scattered pieces, against one call each\n", PIECES);
    compare_copies("pinned", (job){pinned, pieces, PIECES, false});
    compare_copies("pageable", (job){pageable, pieces, PIECES, false});
    compare_scopes((job){.host = pageable});
    compare_gdrcopy(pinned, ol_cuda_pointer(device));
    objlane_close(client);
    free(pageable);
    return 0;
}
