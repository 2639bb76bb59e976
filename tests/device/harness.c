#include "harness.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

enum {
    MOST_GATES = 2048,
    WATCHDOG_SECONDS = 60
};

suite_settings suite;
driver_table cu;
control_table control;
objlane_client *client;
CUstream stream;
atomic_uint warnings;

static CUcontext contexts[2];
static int device_count;
static CUfunction hold_kernel;
static atomic_uint (*gates)[2]; /* pinned */
static size_t gate_count;

static struct {
    memory_kind kind;
    CUcontext context;
    void *memory;
    CUstream stream;
} made[1024];
static size_t made_count;
static int64_t objects_before;
static uint64_t waits_before;

static const char hold_source[] =
    ".version 7.0\n.target sm_60\n.address_size 64\n"
    ".visible .entry " STANDIN_HOLD_KERNEL "(.param .u64 words, .param .u64 nanoseconds) {\n"
    "  .reg .u64 address, deadline, time; .reg .u32 word; .reg .pred yes;\n"
    "  ld.param.u64 address, [words];\n"
    "  ld.param.u64 deadline, [nanoseconds];\n"
    "  mov.u64 time, %globaltimer;\n"
    "  add.u64 deadline, deadline, time;\n"
    "again:\n"
    "  ld.volatile.u32 word, [address];\n"
    "  setp.ne.u32 yes, word, 0;\n"
    "  @yes ret;\n"
    "  mov.u64 time, %globaltimer;\n"
    "  setp.lt.u64 yes, time, deadline;\n"
    "  @yes bra again;\n"
    "  mov.u32 word, 1;\n"
    "  st.volatile.u32 [address+4], word;\n"
    "  ret;\n"
    "}\n";

/* Once it is loaded, the library's own dlopen finds it by its soname. */
void *load_standin(const char *name)
{
    char program[PATH_MAX] = "";
    char path[2 * PATH_MAX];
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        return NULL;
    *strrchr(program, '/') = '\0';
    (void)snprintf(path, sizeof path, "%s/../../standin/%s", program, name);
    return dlopen(path, RTLD_NOW);
}

static void bind_symbol(void *library, const char *name, void *member)
{
    void *address = dlsym(library, name);
    memcpy(member, (void *)&address, sizeof address);
}

static CUresult load_hold(CUfunction *kernel)
{
    CUmodule module = NULL;
    CUresult result = cu.cuModuleLoadData(&module, hold_source);
    return result ? result : cu.cuModuleGetFunction(kernel, module, STANDIN_HOLD_KERNEL);
}

/* A GPU is opened once in a process, and that is when its kernel is loaded. */
static void open_devices(bool without_kernel)
{
    objlane_scope *scope = NULL;
    if (without_kernel)
        control.standin_fail("cuModuleLoadData", 0, UINT32_MAX, CUDA_ERROR_NO_BINARY_FOR_GPU);
    reopen((objlane_options){0});
    for (int device = 0; device < device_count; device++)
        assert_ok(objlane_scope_begin(client, device, NULL, &scope));
    objlane_close(client);
    client = NULL;
    suite.has_kernel = HAS_KERNEL && !without_kernel;
}

const char *start_driver(bool without_kernel)
{
    void *library = suite.is_real ? dlopen("libcuda.so.1", RTLD_NOW) : load_standin("libcuda.so.1");
    if (!library)
        return dlerror();
#define BIND(name, symbol, ...) bind_symbol(library, #symbol, (void *)&cu.name);
#define BIND_CONTROL(name) bind_symbol(library, "standin_" #name, (void *)&control.standin_##name);
    OL_CUDA_FUNCTIONS(BIND)
    APPLICATION_FUNCTIONS(BIND)
    STANDIN_CONTROLS(BIND_CONTROL)
    if (suite.is_real && (control.standin_fail || without_kernel))
        return "--gpu needs the real driver, and does not go with --no-kernel";
    if (cu.cuInit(0) || cu.cuDeviceGetCount(&device_count))
        return "CUDA does not start";
    device_count = (int)ol_min((uint64_t)device_count, OL_COUNT_OF(contexts));
    for (int device = 0; device < device_count; device++)
        assert_cuda(cu.cuDevicePrimaryCtxRetain(&contexts[device], device));
    use_device(0);
    assert_cuda(load_hold(&hold_kernel));
    assert_cuda(cu.cuMemHostAlloc((void **)&gates, MOST_GATES * sizeof *gates, 0));
    open_devices(without_kernel);
    return NULL;
}

static void count_warning(void *context, objlane_log_level level, const char *message)
{
    (void)context, (void)level, (void)message;
    warnings++;
}

void reopen(objlane_options options)
{
    objlane_close(client);
    options.struct_size = sizeof options;
    options.log = count_warning;
    add_server(&options);
    assert_ok(objlane_open(&options, &client));
    waits_before = suite.is_real ? 0 : control.standin_device_waits();
}

int set_up(void **state)
{
    (void)state;
    alarm(WATCHDOG_SECONDS);
    if (!suite.is_real) {
        control.standin_fail("", 0, 0, 0);
        control.standin_set_delay(50);
        objects_before = control.standin_live_objects();
        setenv("STANDIN_GDRCOPY", "none", 1);
    }
    warnings = 0;
    use_device(0);
    reopen((objlane_options){0});
    stream = new_stream();
    return 0;
}

static void free_made(void)
{
    while (made_count-- > 0) {
        void *memory = made[made_count].memory;
        memory_kind kind = made[made_count].kind;
        (void)cu.cuCtxSetCurrent(made[made_count].context);
        if (made[made_count].stream)
            (void)cu.cuStreamDestroy(made[made_count].stream);
        if (kind == REGISTERED)
            (void)cu.cuMemHostUnregister(memory);
        if (kind == PAGEABLE || kind == REGISTERED)
            free(memory);
        else if (kind == PINNED)
            (void)cu.cuMemFreeHost(memory);
        else
            (void)cu.cuMemFree(ol_cuda_address(memory));
    }
    made_count = 0;
}

/* Every test also shows that the library waited for no whole device, and left nothing behind. */
int tear_down(void **state)
{
    (void)state;
    for (size_t i = 0; i < gate_count; i++)
        gates[i][0] = 1;
    uint64_t waits = suite.is_real ? 0 : control.standin_device_waits() - waits_before;
    objlane_close(client);
    client = NULL;
    for (int device = device_count - 1; device >= 0; device--) {
        use_device(device);
        assert_cuda(cu.cuCtxSynchronize());
    }
    gate_count = 0;
    free_made();
    assert_int_equal(waits, 0);
    if (!suite.is_real)
        assert_int_equal(control.standin_live_objects(), objects_before);
    return 0;
}

void check_status(objlane_status status, objlane_status wanted, const char *words, const char *file,
                  int line)
{
    if (status == wanted && strstr(objlane_last_error(), words))
        return;
    print_error("wanted %s \"%s\", got %s: %s\n", objlane_status_name(wanted), words,
                objlane_status_name(status), objlane_last_error());
    _fail(file, line);
}

void need_standin(void)
{
    if (suite.is_real)
        skip();
}

void need_full_run(void)
{
    if (suite.is_short)
        skip();
}

void need_two_gpus(void)
{
    if (device_count < 2)
        skip();
}

void use_device(int device)
{
    assert_cuda(cu.cuCtxSetCurrent(contexts[device]));
}

objlane_counters counters(void)
{
    objlane_counters now = {.struct_size = sizeof now};
    assert_ok(objlane_read_counters(client, &now));
    return now;
}

void pause_milliseconds(unsigned count)
{
    struct timespec pause = ol_timespec(count * OL_MILLISECOND);
    nanosleep(&pause, NULL);
}

static void remember(memory_kind kind, void *memory, CUstream created)
{
    assert_true(made_count < OL_COUNT_OF(made));
    made[made_count].kind = kind;
    made[made_count].memory = memory;
    made[made_count].stream = created;
    assert_cuda(cu.cuCtxGetCurrent(&made[made_count++].context));
}

char *new_memory(memory_kind kind, size_t size)
{
    void *memory = NULL;
    CUdeviceptr address = 0;
    if (kind == DEVICE)
        assert_cuda(cu.cuMemAlloc(&address, size));
    else if (kind == MANAGED)
        assert_cuda(cu.cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL));
    else if (kind == PINNED)
        assert_cuda(cu.cuMemHostAlloc(&memory, size, 0));
    else
        assert_int_equal(posix_memalign(&memory, kind == REGISTERED ? 64 * OL_KIB : 16, size), 0);
    if (kind == REGISTERED)
        assert_cuda(cu.cuMemHostRegister(memory, size, 0));
    memory = memory ? memory : ol_cuda_pointer(address);
    remember(kind, memory, NULL);
    return memory;
}

uint64_t next_random(uint64_t *seed)
{
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return *seed ^ *seed >> 32;
}

char *new_pattern(memory_kind kind, size_t size, uint64_t seed)
{
    char *bytes = new_memory(PAGEABLE, size + sizeof seed);
    for (size_t at = 0; at < size; at += sizeof seed)
        *(uint64_t *)(void *)(bytes + at) = next_random(&seed);
    if (kind == PAGEABLE)
        return bytes;
    char *memory = new_memory(kind, size);
    write_memory(memory, bytes, size);
    return memory;
}

char *filled(uint8_t value, size_t size)
{
    return memset(new_memory(PAGEABLE, size), value, size);
}

CUstream new_stream(void)
{
    CUstream created = NULL;
    assert_cuda(cu.cuStreamCreate(&created, CU_STREAM_NON_BLOCKING));
    remember(PAGEABLE, NULL, created);
    return created;
}

void queue_copy(CUstream on, void *to, const void *from, size_t size)
{
    assert_cuda(cu.cuMemcpyAsync(ol_cuda_address(to), ol_cuda_address(from), size, on));
}

void queue_fill(CUstream on, void *memory, uint8_t value, size_t size)
{
    assert_cuda(cu.cuMemsetD8Async(ol_cuda_address(memory), value, size, on));
}

void write_memory(void *memory, const void *bytes, size_t size)
{
    queue_copy(NULL, memory, bytes, size);
    assert_cuda(cu.cuStreamSynchronize(NULL));
}

void check_holds(const void *memory, const void *expected, size_t size, const char *file, int line)
{
    char *found = malloc(size + 1);
    assert_non_null(found);
    write_memory(found, memory, size);
    size_t at = memcmp(found, expected, size) == 0 ? size : 0;
    while (at < size && found[at] == ((const char *)expected)[at])
        at++;
    if (at < size)
        print_error("byte %zu of %zu is %#x, not %#x\n", at, size, (uint8_t)found[at],
                    ((const uint8_t *)expected)[at]);
    free(found);
    if (at < size)
        _fail(file, line);
}

static gate launch_hold(CUfunction kernel, CUstream on, uint64_t nanoseconds)
{
    assert_true(gate_count < MOST_GATES);
    gate held = gates[gate_count++];
    held[0] = 0;
    held[1] = 0;
    void *parameters[] = {(void *)&held, &nanoseconds};
    assert_cuda(cu.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, on, parameters, NULL));
    return held;
}

gate hold(CUstream on)
{
    need_full_run();
    return launch_hold(hold_kernel, on, (suite.is_real ? 3 : 30) * OL_SECOND);
}

void check_and_let_go(gate held, const char *file, int line)
{
    bool gave_up = held[1];
    held[0] = 1;
    if (gave_up) {
        print_error("something waited for a stream that was held\n");
        _fail(file, line);
    }
}

void keep_busy(CUstream on, unsigned milliseconds)
{
    (void)launch_hold(hold_kernel, on, milliseconds * OL_MILLISECOND);
}

void launch_new_kernel(CUstream on)
{
    CUfunction kernel = NULL;
    assert_cuda(load_hold(&kernel));
    (void)launch_hold(kernel, on, 0);
}

objlane_status copy_one(void *to, const void *from, size_t size, objlane_copy_options options)
{
    options.struct_size = sizeof options;
    return objlane_copy(client, &(objlane_span){to, size}, 1, &(objlane_span){(void *)from, size},
                        1, &options, NULL);
}

char *allocate_buffer(objlane_memory_kind memory, uint64_t size, uint32_t flags,
                      objlane_buffer **buffer)
{
    objlane_buffer *unwanted = NULL;
    objlane_buffer_options options = {
        .struct_size = sizeof options, .flags = flags, .memory_kind = memory};
    objlane_buffer_info info = {.struct_size = sizeof info};
    buffer = buffer ? buffer : &unwanted;
    assert_ok(objlane_buffer_allocate(client, size, &options, buffer));
    assert_ok(objlane_buffer_describe(*buffer, &info));
    return info.data;
}
