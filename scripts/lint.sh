#!/usr/bin/env bash
# lint.sh [--format]: runs every linter, or rewrites the sources in the project's format.
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

sources() {
    git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
        [[ ! -f $file ]] || echo "$file"
    done
}

# Those that this build compiles; the others need a toolkit that is not here.
tidy() {
    local file
    for file in $(sources '*.c'); do
        ! grep -qF "/$file\"" "$build/compile_commands.json" || echo "$file"
    done | xargs -n 4 -P "$jobs" clang-tidy --quiet -p "$build" 2>&1 |
        sed -E '/^[0-9]+ warnings? generated\.$/d'
}

mapfile -t c_files < <(sources '*.c' '*.h' '*.cpp' '*.cu')
mapfile -t shell_files < <(sources '*.sh' '*.bash' .ci/run)

if [[ ${1:-} == --format ]]; then
    clang-format -i "${c_files[@]}"
    "$python" -m ruff check -q --select I --fix
    exec "$python" -m ruff format -q
fi

step clang-format clang-format --dry-run -Werror "${c_files[@]}"
step includes "$python" scripts/check_includes.py "${c_files[@]}"
step shellcheck shellcheck --external-sources "${shell_files[@]}"
step "ruff format" "$python" -m ruff format -q --diff
step ruff "$python" -m ruff check -q
step mypy "$python" -m mypy
step clang-tidy tidy
finish
