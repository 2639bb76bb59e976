#include <pthread.h>

#include "harness.h"

#define BLOCKING ((objlane_copy_options){0})
#define QUEUED ((objlane_copy_options){.stream = stream})
#define ARENA (2 * OL_MIB)

enum {
    MOST_SPANS = 60
};

/* Random spans in an arena of each kind of memory, and the same spans in pageable twins. */
typedef struct side {
    char *arenas[KIND_COUNT];
    char *twins[KIND_COUNT];
    objlane_span spans[MOST_SPANS];
    objlane_span twin_spans[MOST_SPANS];
    size_t count;
    uint64_t bytes;
} side;

static void make_side(side *self, uint64_t seed)
{
    for (memory_kind kind = 0; kind < KIND_COUNT; kind++) {
        self->arenas[kind] = new_pattern(kind, ARENA, seed + kind);
        self->twins[kind] = new_pattern(PAGEABLE, ARENA, seed + kind);
    }
}

/* KIND_COUNT mixes the kinds. */
static void choose_spans(side *self, memory_kind wanted, uint64_t *seed)
{
    const uint64_t longest[] = {0, 3, 40, 40, 5000, 5000, 5000, 90000, 90000, 700000};
    uint64_t at = 0;
    self->count = 1 + next_random(seed) % (next_random(seed) % 4 ? MOST_SPANS : 2);
    self->bytes = 0;
    for (size_t i = 0; i < self->count; i++) {
        memory_kind kind = wanted == KIND_COUNT ? next_random(seed) % KIND_COUNT : wanted;
        uint64_t length =
            next_random(seed) % (longest[next_random(seed) % OL_COUNT_OF(longest)] + 1);
        at = ol_min(at + next_random(seed) % 24, ARENA);
        length = ol_min(length, ARENA - at);
        self->spans[i] = (objlane_span){length ? self->arenas[kind] + at : NULL, length};
        self->twin_spans[i] = (objlane_span){self->twins[kind] + at, length};
        self->bytes += length;
        at += length;
    }
}

/* Moves a list's bytes, from `offset` and for `length`, to or from a flat array. */
static void move_flat(const side *self, char *flat, uint64_t offset, uint64_t length, bool to_list)
{
    for (size_t i = 0; i < self->count; i++) {
        uint64_t skipped = ol_min(offset, self->twin_spans[i].length);
        uint64_t step = ol_min(length, self->twin_spans[i].length - skipped);
        char *memory = (char *)self->twin_spans[i].memory + skipped;
        memcpy(to_list ? memory : flat, to_list ? flat : memory, step);
        flat += step;
        offset -= skipped;
        length -= step;
    }
}

static objlane_copy_options choose_options(const side *to, const side *from, uint64_t *seed)
{
    return (objlane_copy_options){.struct_size = sizeof(objlane_copy_options),
                                  .destination_offset = next_random(seed) % (to->bytes / 4 + 1),
                                  .source_offset = next_random(seed) % (from->bytes / 4 + 1),
                                  .stream = next_random(seed) % 2 ? stream : NULL};
}

static void assert_like_twins(const side *self, memory_kind wanted)
{
    assert_cuda(cu.cuStreamSynchronize(stream));
    for (memory_kind kind = 0; kind < KIND_COUNT; kind++) {
        if (wanted == kind || wanted == KIND_COUNT)
            assert_holds(self->arenas[kind], self->twins[kind], ARENA);
    }
}

TEST(lists_of_every_kind_match_a_model)
{
    side to;
    side from;
    uint64_t seed = 1;
    char *flat = new_memory(PAGEABLE, ARENA);
    make_side(&to, 10);
    make_side(&from, 20);
    const unsigned choices = KIND_COUNT + 1;
    for (unsigned round = 0; round < choices * choices * (suite.is_short ? 1 : 4); round++) {
        choose_spans(&to, round % choices, &seed);
        choose_spans(&from, round / choices % choices, &seed);
        objlane_copy_options options = choose_options(&to, &from, &seed);
        uint64_t length =
            ol_min(to.bytes - options.destination_offset, from.bytes - options.source_offset);
        uint64_t copied = 0;
        assert_ok(
            objlane_copy(client, to.spans, to.count, from.spans, from.count, &options, &copied));
        assert_int_equal(copied, length);
        move_flat(&from, flat, options.source_offset, length, false);
        move_flat(&to, flat, options.destination_offset, length, true);
        assert_like_twins(&to, round % choices);
    }
    assert_like_twins(&from, KIND_COUNT);
}

TEST(fills_of_every_kind_match_a_model)
{
    side to;
    uint64_t seed = 2;
    char *flat = new_memory(PAGEABLE, ARENA);
    make_side(&to, 10);
    for (unsigned round = 0; round < 4 * (KIND_COUNT + 1); round++) {
        choose_spans(&to, round % (KIND_COUNT + 1), &seed);
        objlane_copy_options options = choose_options(&to, &to, &seed);
        assert_ok(objlane_fill(client, to.spans, to.count, (uint8_t)(round * 37), &options));
        move_flat(&to, memset(flat, (uint8_t)(round * 37), ARENA), options.destination_offset,
                  to.bytes - options.destination_offset, true);
        assert_like_twins(&to, round % (KIND_COUNT + 1));
    }
}

TEST(empty_copies_succeed)
{
    uint64_t copied = 1;
    objlane_span some = {new_memory(DEVICE, 8), 8};
    objlane_span none[] = {{NULL, 0}, {some.memory, 0}};
    objlane_copy_options at_end = {.struct_size = sizeof at_end, .destination_offset = 8};
    assert_ok(objlane_copy(client, NULL, 0, NULL, 0, NULL, &copied));
    assert_int_equal(copied, 0);
    assert_ok(objlane_copy(client, &some, 1, none, 2, NULL, &copied));
    assert_ok(
        objlane_copy(client, &some, 1, &(objlane_span){filled(1, 8), 8}, 1, &at_end, &copied));
    assert_int_equal(copied, 0);
    assert_ok(objlane_fill(client, none, 2, 1, NULL));
    assert_int_equal(counters().cuda_copies, 0);
}

TEST(a_refused_copy_writes_nothing)
{
    char *device = new_pattern(DEVICE, 2 * OL_MIB, 1);
    objlane_span source = {filled(1, 64), 64};
    objlane_span list[] = {{device, 8}, {NULL, 8}};
    objlane_copy_options options = {.struct_size = sizeof options, .source_offset = 65};
    assert_status(objlane_copy(client, list, 2, &source, 1, NULL, NULL), OBJLANE_ERR_INVALID,
                  "destination span 1");
    list[1] = (objlane_span){device + 2 * OL_MIB - 4, 8};
    assert_status(objlane_copy(client, list, 2, &source, 1, NULL, NULL), OBJLANE_ERR_RANGE, "past");
    list[1] = (objlane_span){device, UINT64_MAX};
    assert_status(objlane_fill(client, list, 2, 0, NULL), OBJLANE_ERR_INVALID, "overflow");
    assert_status(objlane_copy(client, list, 1, &source, 1, &options, NULL), OBJLANE_ERR_RANGE,
                  "offset 65");
    assert_status(objlane_copy(client, NULL, 1, &source, 1, NULL, NULL), OBJLANE_ERR_INVALID,
                  "list");
    assert_status(objlane_fill(client, list, SIZE_MAX, 0, NULL), OBJLANE_ERR_INVALID, "list");
    assert_status(copy_one(device + 4, device, 8, BLOCKING), OBJLANE_ERR_INVALID, "overlaps");
    assert_holds(device, new_pattern(PAGEABLE, 2 * OL_MIB, 1), 2 * OL_MIB);
}

TEST(a_scatter_and_a_gather_take_few_driver_calls)
{
    enum {
        COUNT = 4096,
        PIECE = 4096,
        BYTES = COUNT * PIECE
    };
    static objlane_span pieces[COUNT];
    char *device = new_memory(DEVICE, BYTES);
    for (size_t i = 0; i < COUNT; i++)
        pieces[i] = (objlane_span){device + (COUNT - 1 - i) * PIECE, PIECE};
    for (memory_kind kind = PAGEABLE; kind <= PINNED; kind++) {
        objlane_span flat = {new_pattern(kind, BYTES, kind), BYTES};
        objlane_span back = {new_memory(kind, BYTES), BYTES};
        uint64_t before = suite.is_real ? 0 : control.standin_calls("cuMemcpyAsync");
        assert_ok(objlane_copy(client, pieces, COUNT, &flat, 1, NULL, NULL));
        assert_ok(objlane_copy(client, &back, 1, pieces, COUNT, NULL, NULL));
        if (!suite.is_real)
            assert_in_range(control.standin_calls("cuMemcpyAsync") - before,
                            suite.has_kernel ? 0 : 2 * COUNT, suite.has_kernel ? 6 : 2 * COUNT);
        assert_holds(back.memory, flat.memory, BYTES);
        assert_holds(device, (char *)flat.memory + BYTES - PIECE, PIECE);
    }
    assert_int_equal(counters().cuda_copies, 4 * COUNT);
}

TEST(a_queued_copy_reads_pageable_memory_now_and_pinned_memory_in_order)
{
    const size_t size = 3 * OL_MIB;
    char *device = new_memory(DEVICE, 2 * size);
    char *pageable = new_pattern(PAGEABLE, size, 1);
    char *pinned = new_pattern(PINNED, size, 2);
    char *later = new_pattern(DEVICE, size, 3);
    char *found = new_memory(PAGEABLE, 2 * size);
    gate held = hold(stream);
    queue_fill(stream, device, 0, 2 * size);
    queue_copy(stream, pinned, later, size);
    assert_ok(copy_one(device, pageable, size, QUEUED));
    assert_ok(copy_one(device + size, pinned, size, QUEUED));
    memset(pageable, 0, size);
    let_go(held);
    assert_ok(copy_one(found, device, 2 * size, QUEUED));
    assert_holds(found, new_pattern(PAGEABLE, size, 1), size);
    assert_holds(found + size, new_pattern(PAGEABLE, size, 3), size);
}

TEST(pinned_memory_next_to_pageable_memory_is_still_read_in_order)
{
    char *host = new_memory(PAGEABLE, 128 * OL_KIB);
    host += -(uintptr_t)host % (64 * OL_KIB);
    char *device = new_pattern(DEVICE, 8192, 1);
    objlane_span both[] = {{memset(host, 0, 8192), 4096}, {host + 4096, 4096}};
    objlane_copy_options options = {.struct_size = sizeof options, .stream = stream};
    assert_cuda(cu.cuMemHostRegister(host + 4096, 4096, 0));
    keep_busy(stream, 5);
    queue_copy(stream, host + 4096, device, 4096);
    assert_ok(objlane_copy(client, &(objlane_span){device, 8192}, 1, both, 2, &options, NULL));
    assert_cuda(cu.cuStreamSynchronize(stream));
    assert_cuda(cu.cuMemHostUnregister(host + 4096));
    assert_holds(device + 4096, new_pattern(PAGEABLE, 4096, 1), 4096);
}

TEST(a_copy_between_host_memory_waits_for_the_stream)
{
    char *pinned = new_memory(PINNED, 64);
    char *device = new_pattern(DEVICE, 64, 1);
    char *found = filled(0, 64);
    keep_busy(stream, 5);
    queue_copy(stream, pinned, device, 64);
    assert_ok(copy_one(found, pinned, 64, QUEUED));
    assert_holds(device, found, 64);
}

TEST(the_default_stream_orders_a_copy)
{
    char *device = new_memory(DEVICE, 64);
    char *found = filled(0, 64);
    keep_busy(NULL, 5);
    queue_fill(NULL, device, 6, 64);
    assert_ok(
        copy_one(found, device, 64, (objlane_copy_options){.stream = OBJLANE_DEFAULT_STREAM}));
    assert_memory_equal(found, filled(6, 64), 64);
}

TEST(pinned_memory_is_bounded_and_a_held_stream_starves_no_other)
{
    need_full_run();
    const size_t size = 64 * OL_MIB;
    char *bytes = new_pattern(PAGEABLE, size, 1);
    char *device = new_memory(DEVICE, size);
    char *parked = new_memory(DEVICE, size);
    CUstream other = new_stream();
    uint64_t before = suite.is_real ? 0 : control.standin_pinned_bytes();
    assert_ok(copy_one(device, bytes, size, BLOCKING));
    gate held = hold(other);
    for (size_t i = 0; i < 48; i++)
        assert_ok(copy_one(parked, bytes, 100000, (objlane_copy_options){.stream = other}));
    assert_ok(copy_one(device, bytes + 1, size - 1, QUEUED));
    assert_cuda(cu.cuStreamSynchronize(stream));
    let_go(held);
    assert_holds(device, bytes + 1, size - 1);
    if (!suite.is_real)
        assert_in_range(control.standin_pinned_bytes() - before, 1, 32 * OL_MIB);
}

TEST(copies_cross_gpus_but_a_stream_serves_only_its_own)
{
    need_two_gpus();
    char *bytes = new_pattern(PAGEABLE, 2000, 1);
    char *first = new_memory(DEVICE, 2000);
    use_device(1);
    char *second = new_memory(DEVICE, 2000);
    objlane_span both[] = {{first, 1000}, {second, 1000}};
    assert_ok(objlane_copy(client, both, 2, &(objlane_span){bytes, 2000}, 1, NULL, NULL));
    assert_ok(copy_one(first + 1000, second, 1000, BLOCKING));
    assert_ok(copy_one(second, first, 2000, QUEUED));
    assert_cuda(cu.cuStreamSynchronize(stream));
    assert_holds(second, bytes, 2000);
    assert_status(copy_one(second, bytes, 8, QUEUED), OBJLANE_ERR_INVALID,
                  "on cuda:1 and the stream on cuda:0");
}

TEST(a_driver_failure_is_an_error_and_the_client_goes_on)
{
    need_standin();
    const char *const symbols[] = {
        "cuStreamCreate", "cuMemHostAlloc",     "cuMemcpyAsync",       "cuEventCreate",
        "cuEventRecord",  "cuEventSynchronize", "cuStreamSynchronize", "cuPointerGetAttributes"};
    const size_t size = 3 * OL_MIB;
    char *bytes = new_pattern(PAGEABLE, size, 1);
    char *device = new_pattern(DEVICE, size, 1);
    for (size_t i = 0; i < OL_COUNT_OF(symbols); i++) {
        char *found = filled(0, size);
        reopen((objlane_options){0});
        control.standin_fail(symbols[i], 0, 1, CUDA_ERROR_ILLEGAL_ADDRESS);
        assert_status(copy_one(found, device, size, BLOCKING), OBJLANE_ERR_DEVICE,
                      "ILLEGAL_ADDRESS");
        assert_ok(copy_one(found, device, size, BLOCKING));
        assert_holds(found, bytes, size);
    }
}

static void *copy_in_scopes(void *number)
{
    char bytes[3000];
    char found[sizeof bytes];
    bool is_right = true;
    for (int round = 0; round < 40 && is_right; round++) {
        objlane_scope *scope = NULL;
        objlane_buffer *output = NULL;
        void *uploaded = NULL;
        void *kept = NULL;
        memset(bytes, *(int *)number * 40 + round, sizeof bytes);
        is_right =
            !objlane_scope_begin(client, 0, NULL, &scope) &&
            !objlane_scope_upload(scope, bytes, sizeof bytes, &uploaded) &&
            !objlane_scope_output(scope, NULL, 0, sizeof bytes, &output, &kept) &&
            !copy_one(kept, uploaded, sizeof bytes, (objlane_copy_options){.scope = scope}) &&
            !copy_one(found, kept, sizeof bytes, (objlane_copy_options){.scope = scope}) &&
            !copy_one(kept, bytes, sizeof bytes, (objlane_copy_options){.scope = scope}) &&
            memcmp(found, bytes, sizeof bytes) == 0;
        objlane_buffer_release(output);
        is_right &= !objlane_scope_end(scope);
    }
    return is_right ? NULL : number;
}

TEST(threads_share_a_client)
{
    pthread_t threads[4];
    int numbers[] = {0, 1, 2, 3};
    size_t wrong = 0;
    for (size_t i = 0; i < OL_COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, copy_in_scopes, &numbers[i]), 0);
    for (size_t i = 0; i < OL_COUNT_OF(threads); i++) {
        void *failed = NULL;
        pthread_join(threads[i], &failed);
        wrong += failed != NULL;
    }
    assert_int_equal(wrong, 0);
}

GROUP(copies, ENTRY(lists_of_every_kind_match_a_model), ENTRY(fills_of_every_kind_match_a_model),
      ENTRY(empty_copies_succeed), ENTRY(a_refused_copy_writes_nothing),
      ENTRY(a_scatter_and_a_gather_take_few_driver_calls),
      ENTRY(a_queued_copy_reads_pageable_memory_now_and_pinned_memory_in_order),
      ENTRY(pinned_memory_next_to_pageable_memory_is_still_read_in_order),
      ENTRY(a_copy_between_host_memory_waits_for_the_stream),
      ENTRY(the_default_stream_orders_a_copy),
      ENTRY(pinned_memory_is_bounded_and_a_held_stream_starves_no_other),
      ENTRY(copies_cross_gpus_but_a_stream_serves_only_its_own),
      ENTRY(a_driver_failure_is_an_error_and_the_client_goes_on), ENTRY(threads_share_a_client));
