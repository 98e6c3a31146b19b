#!/bin/sh
# A C compiler for WASI: Zig's. The first run installs it in the user's cache.
set -eu
version=0.17.0
tools="${XDG_CACHE_HOME:-$HOME/.cache}/cloister/zig-$version"
if [ ! -x "$tools/bin/python-zig" ]; then
    echo "Installing Zig $version in $tools" >&2
    python3 -m venv "$tools" || {
        echo "help: install Python 3 with its venv module, which is python3-venv on Debian" >&2
        exit 1
    }
    "$tools/bin/pip" install --quiet --disable-pip-version-check "ziglang==$version"
fi
exec "$tools/bin/python-zig" cc --target="${TARGET:-wasm32-wasi}" "$@"
