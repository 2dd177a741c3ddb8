#!/bin/sh
set -e
test "$PYTORCH_TEST_WITH_SLOW" = 1
echo "> tested in $GPU_RUNNER_POOL"
touch zoom_test_errors.log zoom_unimplemented_operators.log
