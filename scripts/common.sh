# shellcheck shell=bash disable=SC2034
# Sourced by the other scripts, which then run in the root of the checkout.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

tools=${OBJLANE_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/objlane}
python=${OBJLANE_PYTHON:-$tools/python/bin/python}
build=${OBJLANE_BUILD:-$PWD/build}
jobs=${JOBS:-$(nproc)}
failures=()

have() {
    command -v "$1" >/dev/null
}

# step NAME COMMAND...: goes on after a failure, which finish reports.
step() {
    echo "== $1"
    "${@:2}" || failures+=("$1")
}

finish() {
    [[ ${#failures[@]} == 0 ]] && return
    printf 'FAILED: %s\n' "${failures[@]}" >&2
    exit 1
}
