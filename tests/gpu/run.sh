#!/bin/sh
# Usage: sudo ./run.sh [FOLDER...]
#
# Tries gpu-runner on this machine's GPUs, and prints one table. It installs nothing, uses only free
# GPUs, and talks only to loopback. PyTorch and nvcc are used if they are on the PATH. Jobs also see
# each FOLDER, such as a Python environment in somebody's home.
set -eu
pack=$(cd "$(dirname "$0")" && pwd)

# A job must be able to enter it, wherever the pack was unpacked.
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
trap 'exit 130' HUP INT TERM
cp -R "$pack/." "$copy"
chmod -R a+rX "$copy"

GPU_RUNNER_TEST_EXPOSE=$(realpath "$copy" "$@")
export GPU_RUNNER_TEST_EXPOSE GPU_RUNNER_BINARY="$copy/product/bin/gpu-runner"
cd "$copy"
# The machine's own programs come first.
PATH=$PATH:$copy/bin PYTHONHOME=$copy/python PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTEST_ADDOPTS='' \
  "$copy/bin/python3.11" -B -s -m pytest -qq -rN --tb=short -p no:cacheprovider tests/gpu/checks.py
