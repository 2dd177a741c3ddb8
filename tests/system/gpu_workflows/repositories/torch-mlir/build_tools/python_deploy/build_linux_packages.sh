#!/bin/bash
# Like the project's own script, it runs itself again in a container.
set -e
if [[ $1 != inside ]]; then
  docker run --rm --ipc=host --ulimit nofile=32768:32768 -v "$PWD:/main_checkout" \
    -e CCACHE_DIR=/main_checkout/.ccache -e TORCH_MLIR_SRC_PYTORCH_BRANCH -w /main_checkout \
    "$TM_CI_DOCKER_IMAGE" "$0" inside
  echo "> built" ./*.o
  exit
fi
echo "> in $PWD for $TORCH_MLIR_SRC_PYTORCH_BRANCH"
for _ in first again; do
  ccache gcc -c lib/lower.c
  ccache gcc -c externals/llvm-project/llvm.c
done
