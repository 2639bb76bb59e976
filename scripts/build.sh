#!/usr/bin/env bash
# build.sh FOLDER TARGET [CMAKE_OPTION...]: configures and builds.
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"
[[ -z ${OBJLANE_PREBUILT:-} ]] || exit 0

folder=$1 target=$2
read -ra options <<<"${CMAKE_FLAGS:-}"
mkdir -p "$folder"
exec 9<"$folder"
flock 9 # several make targets may run at once

if [[ ! -e $folder/CMakeCache.txt ]] && have ninja; then
    options+=(-G Ninja)
fi
if ! log=$(cmake -S . -B "$folder" "${options[@]}" "${@:3}" 2>&1); then
    echo "$log" >&2
    exit 1
fi
cmake --build "$folder" --target "$target" --parallel "$jobs"
