#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/crc.h"
#include "base/crc64.h"
#include "base/util.h"

static const struct {
    objlane_checksum kind;
    uint64_t polynomial;
    uint64_t mask;
    uint64_t check; /* the published CRC of "123456789" */
    const char *text;
} kinds[] = {
    {OBJLANE_CHECKSUM_CRC64NVME, 0x9a6c9329ac4bc9b5, UINT64_MAX, 0xae8b14860a799888,
     "rosUhgp5mIg="},
    {OBJLANE_CHECKSUM_CRC32C, 0x82f63b78, UINT32_MAX, 0xe3069283, "4waSgw=="},
    {OBJLANE_CHECKSUM_CRC32, 0xedb88320, UINT32_MAX, 0xcbf43926, "y/Q5Jg=="},
};

enum {
    EVERY_LENGTH_UP_TO = 2200 /* four rounds of the widest loop, and every tail */
};

static unsigned char noise[(1 << 20) + 77];

static int make_noise(void **state)
{
    (void)state;
    uint64_t value = 1;
    for (size_t i = 0; i < sizeof noise; i++) {
        value = value * 6364136223846793005U + 1442695040888963407U;
        noise[i] = (unsigned char)(value >> 56);
    }
    return 0;
}

static uint64_t bit_by_bit(size_t k, uint64_t crc, const unsigned char *data, size_t length)
{
    crc ^= kinds[k].mask;
    for (size_t i = 0; i < length; i++) {
        crc ^= data[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc & 1 ? (crc >> 1) ^ kinds[k].polynomial : crc >> 1;
    }
    return crc ^ kinds[k].mask;
}

static void check_variant(const ol_crc64_variant *variant)
{
    for (size_t start = 0; start < 64; start += 7) {
        uint64_t seed = start * 0x9e3779b97f4a7c15;
        uint64_t expected = seed;
        for (size_t length = 0; length <= EVERY_LENGTH_UP_TO; length++) {
            assert_int_equal(variant->update(seed, noise + start, length), expected);
            expected = bit_by_bit(0, expected, noise + start + length, 1);
        }
    }
    assert_int_equal(variant->update(0, noise, sizeof noise),
                     bit_by_bit(0, 0, noise, sizeof noise));
}

static void every_crc64_variant_matches_the_definition(void **state)
{
    (void)state;
    size_t count;
    const ol_crc64_variant *variants = ol_crc64_variants(&count);
    assert_string_equal(variants[count - 1].name, "table");
    for (size_t i = 0; i < count; i++) {
        print_message("CRC64NVME variant: %s\n", variants[i].name);
        check_variant(&variants[i]);
    }
}

static void every_kind_matches_the_definition(void **state)
{
    (void)state;
    for (size_t k = 0; k < OL_COUNT_OF(kinds); k++) {
        assert_int_equal(ol_crc_update(kinds[k].kind, 0, "123456789", 9), kinds[k].check);
        assert_int_equal(ol_crc_update(kinds[k].kind, 5, NULL, 0), 5);
        uint64_t crc = 0;
        size_t done = 0;
        for (size_t piece = 0; done + piece <= sizeof noise; done += piece++)
            crc = ol_crc_update(kinds[k].kind, crc, noise + done, piece);
        assert_int_equal(crc, bit_by_bit(k, 0, noise, done));
    }
}

static void joining_equals_one_pass(void **state)
{
    (void)state;
    const size_t cuts[] = {0, 1, 77, 78, 4096, 654321, sizeof noise - 1, sizeof noise};
    for (size_t k = 0; k < OL_COUNT_OF(kinds); k++) {
        objlane_checksum kind = kinds[k].kind;
        uint64_t whole = ol_crc_update(kind, 0, noise, sizeof noise);
        for (size_t i = 0; i < OL_COUNT_OF(cuts); i++) {
            size_t rest = sizeof noise - cuts[i];
            uint64_t first = ol_crc_update(kind, 0, noise, cuts[i]);
            uint64_t second = ol_crc_update(kind, 0, noise + cuts[i], rest);
            assert_int_equal(objlane_checksum_join(kind, first, second, rest), whole);
        }
    }
}

static void joining_holds_for_every_length_bit(void **state)
{
    (void)state;
    for (size_t k = 0; k < OL_COUNT_OF(kinds); k++) {
        objlane_checksum kind = kinds[k].kind;
        for (uint64_t half = 1; half < UINT64_C(1) << 63; half *= 2) {
            uint64_t once = objlane_checksum_join(kind, kinds[k].check, 0, half);
            assert_int_equal(objlane_checksum_join(kind, once, 0, half),
                             objlane_checksum_join(kind, kinds[k].check, 0, 2 * half));
        }
    }
}

static void the_wire_form_is_strict(void **state)
{
    (void)state;
    const char *const wrong[] = {"",         "4waSgw==-2", "4waSgw",       "4waSgwAA",
                                 " 4waSgw=", "4waS!w==",   "rosUhgp5mI==", "rosUhgp5mIg=-10"};
    for (size_t k = 0; k < OL_COUNT_OF(kinds); k++) {
        char text[OL_CRC_TEXT_MAX];
        uint64_t crc = 0;
        ol_crc_format(kinds[k].kind, kinds[k].check, text);
        assert_string_equal(text, kinds[k].text);
        assert_true(ol_crc_parse(kinds[k].kind, text, &crc));
        assert_int_equal(crc, kinds[k].check);
        for (size_t i = 0; i < OL_COUNT_OF(wrong); i++)
            assert_false(ol_crc_parse(kinds[k].kind, wrong[i], &crc));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_crc64_variant_matches_the_definition),
        cmocka_unit_test(every_kind_matches_the_definition),
        cmocka_unit_test(joining_equals_one_pass),
        cmocka_unit_test(joining_holds_for_every_length_bit),
        cmocka_unit_test(the_wire_form_is_strict),
    };
    return cmocka_run_group_tests(tests, make_noise, NULL);
}
