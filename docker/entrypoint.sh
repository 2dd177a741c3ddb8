#!/bin/sh
# Registers at the first start, if GPU_RUNNER_URL is set, and then becomes gpu-runner.
#   GPU_RUNNER_TOKEN_FILE   holds the token; a variable would show in `docker inspect`
#   GPU_RUNNER_NAME, GPU_RUNNER_LABELS, GPU_RUNNER_CA_FILE   as the options of `register`
set -eu

is_registered() {
  set -- /var/lib/gpu-runner/registrations/*.json
  [ -e "$1" ]
}

if [ "${1:-}" = serve ] && [ -n "${GPU_RUNNER_URL:-}" ] && ! is_registered; then
  gpu-runner register --url "$GPU_RUNNER_URL" --token - \
    ${GPU_RUNNER_NAME:+--name "$GPU_RUNNER_NAME"} \
    ${GPU_RUNNER_LABELS:+--labels "$GPU_RUNNER_LABELS"} \
    ${GPU_RUNNER_CA_FILE:+--ca-file "$GPU_RUNNER_CA_FILE"} \
    <"${GPU_RUNNER_TOKEN_FILE:?must name the file that holds the registration token}"
fi
exec gpu-runner "$@"
