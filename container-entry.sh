#!/bin/sh
# numba and matplotlib use a cache only if they can write to it, so copy the image's caches out, once for each build.
set -eu

seed=/opt/glmserve/seed

copy_once() {
    mkdir -p "$2"
    (
        flock 9 # containers that share a volume may start together
        if [ "$(cat "$2/stamp")" != "$(cat "$seed/stamp")" ]; then
            cp -R "$seed/$1/." "$2"
            cp "$seed/stamp" "$2/stamp" # last, so that an interrupted copy is made again
        fi
    ) 9>>"$2/stamp"
}

mkdir -p "$TMPDIR"
copy_once numba "$NUMBA_CACHE_DIR"
copy_once matplotlib "$MPLCONFIGDIR"

exec "$@"
