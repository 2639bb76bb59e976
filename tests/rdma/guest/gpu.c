#include "harness.h"
const test_case gpu_cases[] = {{0}};
const test_case command_cases[] = {{0}};
