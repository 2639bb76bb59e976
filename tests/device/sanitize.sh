#!/usr/bin/env bash
# sanitize.sh TEST_DEVICE: the suite's short form on a real GPU, under compute-sanitizer.
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
if ! command -v compute-sanitizer >/dev/null; then
    echo "skipped: compute-sanitizer is not installed"
    exit 77
fi
exec compute-sanitizer --tool memcheck --error-exitcode 1 --target-processes application-only \
    "$1" --gpu --short
