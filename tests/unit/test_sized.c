/* Public structs of other versions than this one. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "objlane.h"

static const char ABSENT[] = "/dev/null/absent";

static void assert_refused(objlane_status status, const char *words)
{
    assert_int_equal(status, OBJLANE_ERR_INVALID);
    assert_non_null(strstr(objlane_last_error(), words));
}

static void a_reserved_field_must_be_zero(void **state)
{
    (void)state;
    objlane_client *client = NULL;
    objlane_options options = {.struct_size = sizeof options, .reserved = 1U << 31};
    assert_refused(objlane_open(&options, &client), "objlane_options.reserved");

    /* The struct of 0.1.0 ends before it. */
    options.struct_size = offsetof(objlane_options, verify);
    assert_int_equal(objlane_open(&options, &client), OBJLANE_OK);

    objlane_request request = {.struct_size = sizeof request, .reserved = 1};
    assert_refused(objlane_remove(client, ABSENT, &request), "objlane_request.reserved");

    objlane_tensors_job *job = NULL;
    objlane_save_options saving = {.struct_size = sizeof saving, .reserved[6] = 1};
    assert_refused(objlane_tensors_save(client, ABSENT, NULL, 0, &saving, &job),
                   "objlane_save_options.reserved");
    objlane_close(client);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_reserved_field_must_be_zero)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
