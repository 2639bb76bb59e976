/* The public calls for changes: the CPU held to the weights themselves, and a GPU to the CPU. */
#include "codec/changes.h"
#include "memory/device.h"
#include "suite.h"

enum {
    MOST_RANGES = 6,
    GAP = 24 /* at least, between ranges and around them */
};

typedef enum place {
    HOST,
    PINNED,
    GPU
} place;

static unsigned case_count;
static objlane_client *client;

/* ---- Memory anywhere ---- */

typedef struct held {
    objlane_buffer *buffer;
    objlane_span span;
} held;

static held hold(place where, const void *bytes, size_t size)
{
    objlane_buffer_options options = {.struct_size = sizeof options,
                                      .memory_kind = (objlane_memory_kind)where};
    objlane_buffer_info info = {.struct_size = sizeof info};
    held made = {0};
    assert_ok(objlane_buffer_allocate(client, ol_max(size, 1), &options, &made.buffer));
    assert_ok(objlane_buffer_describe(made.buffer, &info));
    made.span = (objlane_span){info.data, size};
    assert_ok(
        objlane_copy(client, &made.span, 1, &(objlane_span){(void *)bytes, size}, 1, NULL, NULL));
    return made;
}

static blob join(const objlane_span *spans, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += spans[i].length;
    blob got = new_blob(size);
    assert_ok(objlane_copy(client, &(objlane_span){got.bytes, size}, 1, spans, count, NULL, NULL));
    return got;
}

static void assert_same(blob got, blob wanted)
{
    assert_int_equal(got.size, wanted.size);
    assert_true(wanted.size == 0 || memcmp(got.bytes, wanted.bytes, wanted.size) == 0);
}

/* Releases the memory. */
static void assert_holds(held memory, blob wanted)
{
    blob got = join(&memory.span, 1);
    assert_same(got, wanted);
    free(got.bytes);
    objlane_buffer_release(memory.buffer);
}

/* ---- Two versions of some weights ---- */

/* The addresses in `ranges` are offsets in the blobs. Start from zero. */
typedef struct step {
    objlane_weights ranges[MOST_RANGES];
    size_t count;
    blob before;
    blob after;
    uint64_t changed;
    uint32_t flags;
} step;

static void grow(blob *bytes, size_t size)
{
    bytes->bytes = realloc(bytes->bytes, size);
    assert_non_null(bytes->bytes);
    memset(bytes->bytes + bytes->size, 0x5a, size - bytes->size);
    bytes->size = size;
}

/* One in `rarity` of the values from `first` on changes, or with 0 none. */
static void add_range(step *made, uint32_t width, size_t values, size_t first, uint64_t rarity)
{
    size_t start = ol_round_up(made->before.size + GAP, 16) + (below(3) ? 0 : width * below(16));
    grow(&made->before, start + values * width + GAP);
    grow(&made->after, made->before.size);
    for (size_t i = 0; i < values; i++) {
        uint32_t value = (uint32_t)(i % 7 ? below(UINT64_C(1) << 32) : 0 - below(3));
        memcpy(made->before.bytes + start + i * width, &value, width);
        if (rarity && i >= first && below(rarity) == 0) {
            uint32_t distance = (uint32_t)(1 + (below(4) ? 0 : below(below(2) ? 11 : 255)));
            value += below(2) ? distance : 0 - distance;
            made->changed++;
        }
        memcpy(made->after.bytes + start + i * width, &value, width);
    }
    made->ranges[made->count] =
        (objlane_weights){.memory = ol_cuda_pointer(start),
                          .size = values * width,
                          .offset = below(2) ? 0 : width * below(1ULL << 34),
                          .tensor = (uint32_t)(2 * made->count),
                          .width = width};
    made->count++;
}

static void place_ranges(const step *made, held memory, held previous, objlane_weights *weights)
{
    for (size_t i = 0; i < made->count; i++) {
        weights[i] = made->ranges[i];
        weights[i].memory = (char *)memory.span.memory + (uintptr_t)made->ranges[i].memory;
        weights[i].previous = (char *)previous.span.memory + (uintptr_t)made->ranges[i].memory;
    }
}

typedef struct coded {
    blob index;
    blob blocks;
    uint64_t sums[MOST_RANGES];
    bool is_complete;
} coded;

static coded find(const step *made, place weights_place, place previous_place, uint64_t limit)
{
    held memory = hold(weights_place, made->after.bytes, made->after.size);
    held previous = hold(previous_place, made->before.bytes, made->before.size);
    objlane_weights weights[MOST_RANGES];
    place_ranges(made, memory, previous, weights);
    coded result = {0};
    objlane_changes *changes = NULL;
    assert_ok(objlane_changes_find(client, weights, made->count, made->flags, limit, result.sums,
                                   &changes));
    result.is_complete = changes->is_complete;
    assert_int_equal(changes->changed_values, result.is_complete ? made->changed : 0);
    result.index = join(&changes->index, 1);
    result.blocks = join(changes->spans, changes->span_count);
    objlane_changes_free(changes);
    assert_holds(previous, made->after);
    assert_holds(memory, made->after);
    return result;
}

static void free_coded(coded *changes)
{
    free(changes->index.bytes);
    free(changes->blocks.bytes);
}

/* Checks, and then applies. Gives the status of both, and the memory. */
static objlane_status apply(const step *made, const coded *changes, place weights_place,
                            place blocks_place, blob *result)
{
    held memory = hold(weights_place, made->before.bytes, made->before.size);
    held blocks = hold(blocks_place, changes->blocks.bytes, changes->blocks.size);
    objlane_span index = {changes->index.bytes, changes->index.size};
    objlane_weights weights[MOST_RANGES];
    place_ranges(made, memory, memory, weights);
    objlane_status status =
        objlane_changes_check(client, &index, &blocks.span, weights, made->count);
    assert_int_equal(objlane_changes_apply(client, &index, &blocks.span, weights, made->count),
                     status);
    *result = join(&memory.span, 1);
    objlane_buffer_release(blocks.buffer);
    objlane_buffer_release(memory.buffer);
    return status;
}

static void check_apply(const step *made, const coded *changes, place weights, place blocks)
{
    blob result;
    assert_ok(apply(made, changes, weights, blocks, &result));
    assert_same(result, made->after);
    free(result.bytes);
}

static void free_step(step *made)
{
    free(made->before.bytes);
    free(made->after.bytes);
}

static void check_step(step *made, place previous, place blocks)
{
    coded wanted = find(made, HOST, HOST, UINT64_MAX);
    coded got = find(made, GPU, previous, UINT64_MAX);
    assert_true(wanted.is_complete && got.is_complete);
    assert_same(got.index, wanted.index);
    assert_same(got.blocks, wanted.blocks);
    assert_memory_equal(got.sums, wanted.sums, sizeof got.sums);
    check_apply(made, &wanted, HOST, blocks);
    check_apply(made, &wanted, GPU, blocks);
    free_coded(&got);
    free_coded(&wanted);
    free_step(made);
}

/* ---- Tests ---- */

TEST(changes_at_the_edges)
{
    for (uint32_t i = 0; i < 6; i++) {
        uint32_t width = 1U << i % 3;
        step made = {.flags = i < 3 ? 0 : OBJLANE_CHANGES_ABSOLUTE};
        add_range(&made, width, 1, 0, 1);
        add_range(&made, width, 0, 0, 1);
        add_range(&made, width, 1001, 0, 1);
        add_range(&made, width, OL_CHANGE_VALUES, OL_CHANGE_VALUES - 1, 1);
        add_range(&made, width, OL_CHANGE_VALUES + 1, 1 + i % 2, 1); /* whole, or just not */
        add_range(&made, width, 5000, 0, 0);
        check_step(&made, GPU, GPU);
    }
}

TEST(changes_at_random)
{
    static const uint64_t rarities[] = {0, 1, 2, 5, 20, 100, 100, 5000};
    for (unsigned i = 0; i < case_count; i++) {
        step made = {.flags = below(4) ? 0 : OBJLANE_CHANGES_ABSOLUTE};
        for (uint64_t count = 1 + below(MOST_RANGES); count > 0; count--) {
            size_t values = below(below(6) ? 3000 : 150000);
            add_range(&made, 1U << below(3), values, below(2) ? 0 : below(values + 1),
                      rarities[below(OL_COUNT_OF(rarities))]);
        }
        check_step(&made, (place)below(3), (place)below(3));
    }
}

/* More than two stages and several pieces of blocks. It runs only on request. */
TEST(changes_in_many_batches)
{
    if (!getenv("OBJLANE_LARGE"))
        skip();
    step made = {0};
    add_range(&made, 4, 50 * OL_MIB + 3, 25 * OL_MIB, 1000);
    add_range(&made, 2, 77, 0, 2);
    add_range(&made, 4, 20 * OL_MIB, 0, 1);
    check_step(&made, PINNED, HOST);
}

TEST(changes_past_the_limit_are_dropped)
{
    step made = {0};
    add_range(&made, 2, 9000, 0, 10);
    coded all = find(&made, HOST, HOST, UINT64_MAX);
    const uint64_t limits[] = {0, all.blocks.size - 1, all.blocks.size};
    for (size_t i = 0; i < 3 * OL_COUNT_OF(limits); i++) {
        coded got = find(&made, i % 3 == HOST ? HOST : GPU, (place)(i % 3), limits[i / 3]);
        assert_int_equal(got.is_complete, i / 3 == 2);
        assert_int_equal(got.index.size, got.is_complete ? all.index.size : 0);
        assert_int_equal(got.blocks.size, got.is_complete ? all.blocks.size : 0);
        assert_int_equal(got.sums[0], all.sums[0]);
        free_coded(&got);
    }
    free_coded(&all);
    free_step(&made);
}

TEST(changes_that_are_damaged_get_one_verdict)
{
    unsigned refused = 0;
    for (unsigned i = 0; i < 10 * case_count; i++) {
        step made = {.flags = below(4) ? 0 : OBJLANE_CHANGES_ABSOLUTE};
        add_range(&made, 1U << below(3), 500 + below(1000), 0, 2 + below(20));
        coded changes = find(&made, HOST, HOST, UINT64_MAX);
        blob *victim = below(5) ? &changes.blocks : &changes.index;
        victim->bytes[below(victim->size)] ^= (unsigned char)(1U << below(8));
        blob on_cpu;
        blob on_gpu;
        objlane_status status = apply(&made, &changes, HOST, HOST, &on_cpu);
        assert_true(status == OBJLANE_OK || status == OBJLANE_ERR_CORRUPT ||
                    status == OBJLANE_ERR_UNSUPPORTED);
        assert_int_equal(apply(&made, &changes, GPU, GPU, &on_gpu), status);
        if (status == OBJLANE_OK)
            assert_same(on_gpu, on_cpu);
        assert_memory_equal(on_gpu.bytes + on_gpu.size - GAP, made.before.bytes, GAP);
        refused += status != OBJLANE_OK;
        free(on_cpu.bytes);
        free(on_gpu.bytes);
        free_coded(&changes);
        free_step(&made);
    }
    assert_true(refused > case_count);
}

TEST(changes_have_sums_that_add_up)
{
    unsigned char bytes[5000];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (unsigned char)below(256);
    held on_gpu = hold(GPU, bytes, sizeof bytes);
    uint64_t whole = 0;
    assert_ok(objlane_weights_sum(
        client, &(objlane_weights){.memory = bytes, .size = sizeof bytes, .width = 4}, 1, &whole));
    for (uint64_t cut = 0; cut < 40; cut++) {
        char *gpu = on_gpu.span.memory;
        objlane_weights parts[] = {{gpu, NULL, cut, 0, 0, 1},
                                   {bytes + cut, NULL, 19, cut, 0, 1},
                                   {gpu + cut + 19, NULL, sizeof bytes - cut - 19, cut + 19, 0, 1}};
        uint64_t sums[3];
        assert_ok(objlane_weights_sum(client, parts, 3, sums));
        assert_int_equal(sums[0] + sums[1] + sums[2], whole);
    }
    objlane_buffer_release(on_gpu.buffer);
}

TEST(changes_refuse_wrong_arguments)
{
    uint32_t words[8] = {0};
    uint64_t sums[2];
    held on_gpu = hold(GPU, words, sizeof words);
    const struct {
        objlane_weights second;
        const char *words;
    } cases[] = {{{words, words, 6, 0, 2, 3}, "width is not"},
                 {{words, words, 6, 0, 2, 4}, "multiple"},
                 {{words, words, 4, UINT64_MAX - 3, 2, 4}, "256 TiB"},
                 {{words, words, 4, 0, 0, 4}, "order"},
                 {{words, words, 4, 4, 1, 4}, "order"},
                 {{(char *)on_gpu.span.memory + 1, words, 4, 0, 2, 2}, "aligned"},
                 {{words, NULL, 4, 0, 2, 2}, "NULL"},
                 {{words, on_gpu.span.memory, 4, 0, 2, 2}, "host memory"}};
    for (size_t i = 0; i < OL_COUNT_OF(cases); i++) {
        objlane_weights weights[] = {{words, words + 4, 8, 0, 1, 4}, cases[i].second};
        objlane_changes *changes = NULL;
        assert_status(objlane_changes_find(client, weights, 2, 0, 1, sums, &changes),
                      OBJLANE_ERR_INVALID, cases[i].words);
        assert_null(changes);
    }
    assert_status(objlane_changes_apply(client, &on_gpu.span, &on_gpu.span, NULL, 0),
                  OBJLANE_ERR_INVALID, "host memory");
    objlane_buffer_release(on_gpu.buffer);
}

int test_changes(unsigned cases)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(changes_at_the_edges),
                                       cmocka_unit_test(changes_at_random),
                                       cmocka_unit_test(changes_in_many_batches),
                                       cmocka_unit_test(changes_past_the_limit_are_dropped),
                                       cmocka_unit_test(changes_that_are_damaged_get_one_verdict),
                                       cmocka_unit_test(changes_have_sums_that_add_up),
                                       cmocka_unit_test(changes_refuse_wrong_arguments)};
    case_count = cases;
    if (objlane_open(NULL, &client) != OBJLANE_OK)
        return 1;
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    objlane_close(client);
    return failures;
}
