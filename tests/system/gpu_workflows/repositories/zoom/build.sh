#!/bin/sh
set -e
ccache --zero-stats
cmake -B build
cmake --build build
ccache --print-stats | grep -E '^(cache_miss|local_storage_hit|remote_storage_hit)\s' |
  sort | xargs echo ">"
mkdir dist
python -m zipfile -c dist/torch-2.3-py3-none-linux_x86_64.whl build/zoom
