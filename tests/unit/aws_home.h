/* An empty environment and a home folder, for tests of settings and credentials. */
#ifndef OL_TESTS_UNIT_AWS_HOME_H
#define OL_TESTS_UNIT_AWS_HOME_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "objlane.h"

#define HOME_TEST(test) cmocka_unit_test_setup_teardown(test, enter_home, leave_home)

static inline void set(const char *variable, const char *value)
{
    assert_int_equal(setenv(variable, value, 1), 0);
}

static inline void write_file(const char *path, const char *content)
{
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    assert_true(fputs(content, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

/* The home is the working folder, and "config" and "credentials" in it are the AWS files. */
static inline int enter_home(void **state)
{
    char *home = strdup(P_tmpdir "/objlane-home-XXXXXX");
    *state = home;
    if (!home || !mkdtemp(home) || chdir(home) != 0 || clearenv() != 0)
        return -1;
    set("HOME", home);
    set("AWS_CONFIG_FILE", "~/config");
    set("AWS_SHARED_CREDENTIALS_FILE", "credentials");
    set("AWS_EC2_METADATA_DISABLED", "true");
    return 0;
}

static inline int leave_home(void **state)
{
    unlink("config");
    unlink("credentials");
    unlink("scratch");
    int result = rmdir(*state);
    free(*state);
    return result;
}

static inline void assert_said(const char *words)
{
    if (!strstr(objlane_last_error(), words))
        fail_msg("\"%s\" is not in \"%s\"", words, objlane_last_error());
    assert_null(strstr(objlane_last_error(), "hunter2"));
}

#endif
