/* test_device [--gpu] [--short] [--no-kernel] [--one-connection] [--only PATTERN] [GROUP...] */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "harness.h"

extern const test_group buffers_group, copies_group, gdrcopy_group, scopes_group, transfers_group,
    hazards_group, checksums_group;

static const test_group *const groups[] = {&buffers_group,  &copies_group,    &scopes_group,
                                           &gdrcopy_group,  &transfers_group, &hazards_group,
                                           &checksums_group};

static void give_up(int signal_number)
{
    static const char message[] = "[  FAILED  ] the watchdog ended a test that hung\n";
    (void)signal_number;
    _exit(write(STDOUT_FILENO, message, sizeof message - 1) < 0 ? 2 : 1);
}

static unsigned group_bit(const char *name)
{
    for (size_t i = 0; i < OL_COUNT_OF(groups); i++) {
        if (strcmp(groups[i]->name, name) == 0)
            return 1U << i;
    }
    (void)fprintf(stderr, "there is no option or group '%s'\n", name);
    exit(2);
}

int main(int count, char **arguments)
{
    unsigned chosen = 0;
    bool without_kernel = false;
    for (int i = 1; i < count; i++) {
        if (strcmp(arguments[i], "--gpu") == 0)
            suite.is_real = true;
        else if (strcmp(arguments[i], "--short") == 0)
            suite.is_short = true;
        else if (strcmp(arguments[i], "--no-kernel") == 0)
            without_kernel = true;
        else if (strcmp(arguments[i], "--one-connection") == 0)
            setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 1);
        else if (strcmp(arguments[i], "--only") == 0 && i + 1 < count)
            cmocka_set_test_filter(arguments[++i]);
        else
            chosen |= group_bit(arguments[i]);
    }
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    (void)signal(SIGALRM, give_up);
    alarm(120);
    const char *complaint = start_stores();
    if (!complaint)
        complaint = start_driver(without_kernel);
    int failures = complaint != NULL;
    if (complaint)
        (void)fprintf(stderr, "%s\n", complaint);
    for (size_t i = 0; i < OL_COUNT_OF(groups) && !complaint; i++) {
        if (chosen == 0 || (chosen & 1U << i))
            failures += _cmocka_run_group_tests(groups[i]->name, groups[i]->tests, groups[i]->count,
                                                NULL, NULL);
    }
    stop_stores();
    return failures != 0;
}
