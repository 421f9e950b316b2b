#!/usr/bin/env bash
# Runs the tests on Windows under Wine, or on Arm under qemu. It needs Debian and micromamba.
# Usage, from the root of the clone: tests/emulated/run.sh windows|arm [pytest's arguments]
set -euo pipefail
system=$1
shift
place=$PWD/.venv/$system

tests=(tests/emulated tests/releases tests/sampling/test_{kernels,sharing}.py tests/store/test_{inflate,records}.py
  tests/build/readers/test_png.py)
if [ "$system" = windows ]; then
  packages=(wine wine64) conda=win-64 wheels=x86_64-pc-windows-msvc
  site=$place/python/Lib/site-packages
  python=(wine "$place/python/python.exe")
  tests+=(tests/sampling tests/store tests/build/{find,readers} tests/build/test_{series,verify}.py tests/loading tests/ops/test_ops.py tests/tools/test_export.py tests/torch_side/test_resuming.py)
  export WINEPREFIX=$place/wine WINEDEBUG=-all WINEDLLOVERRIDES=ucrtbase=n,b KMP_AFFINITY=disabled
else
  packages=(qemu-user-static libc6-arm64-cross) conda=linux-aarch64 wheels=aarch64-manylinux_2_28
  site=$place/python/lib/python3.11/site-packages
  python=("$place/python/bin/emulated")
fi

if ! dpkg --status "${packages[@]}" >/dev/null 2>&1; then
  root=$([ "$(id -u)" = 0 ] || echo sudo)
  $root apt-get update -qq
  $root apt-get install --yes -qq --no-install-recommends "${packages[@]}"
fi

if [ ! "$place/installed" -nt pyproject.toml ]; then
  rm -rf "$place"
  micromamba create --yes --quiet --prefix "$place/python" --platform "$conda" --channel conda-forge python=3.11
  # pip would choose the dependencies of this system. This torch is small on both of those.
  .venv/bin/python -m pip install --quiet uv
  .venv/bin/uv pip install --quiet --target "$site" --python-platform "$wheels" --python-version 3.11 \
    ".[formats,plot]" torch==2.6.0 hypothesis pytest
  rm -r "$site/ntukit"
  touch "$place/installed"
fi

if [ "$system" = windows ]; then
  cp tests/emulated/sitecustomize.py "$site"
else  # Python takes this script for itself, so its subprocesses are emulated too.
  qemu='exec qemu-aarch64-static -L /usr/aarch64-linux-gnu -0 "$0" "${0%/*}/python3.11" "$@"'
  printf '#!/bin/sh\n%s\n' "$qemu" >"${python[0]}"
  chmod +x "${python[0]}"
fi
[ $# = 0 ] || tests=("$@")
# Wine gives Python no handle for a file that the output is sent to, but it does for a pipe.
NUMBA_CACHE_DIR=$place/kernels "${python[@]}" -m pytest -p no:cacheprovider "${tests[@]}" 2>&1 | cat
