#!/bin/sh
# `gpu-runner` in a debug shell. It needs no more than any container has: it writes a line to a
# FIFO of the job's worker, and prints the file in which the worker answers.
folder=${0%/bin/*}

case ${1-} in
  retry | continue | abort | extend | status) ;;
  share)
    command -v tmux >/dev/null && exec tmux -L "gpu-runner-$GPU_RUNNER_DEBUG" new-session -A -s debug
    echo "gpu-runner: sharing a terminal needs tmux, which is not installed here" >&2
    exit 1
    ;;
  *)
    echo "usage: gpu-runner COMMAND
  retry             run the failed step again; if it passes, the job goes on
  continue          end the session, and let the job go on as it would have
  abort             end the session, and fail the job without its remaining steps
  extend [MINUTES]  give the session more time
  status            show the banner again
  share             join the terminal that all who type this share (needs tmux)" >&2
    exit 2
    ;;
esac

read -r id </proc/sys/kernel/random/uuid || exit
printf '%s %s %s\n' "$id" "$1" "${2-}" >"$folder/requests" || exit
answer=$folder/answers/$id

pause() { sleep 0.1 2>/dev/null || sleep 1; }

until [ -e "$answer" ]; do pause; done
exec 3<"$answer"
until [ -s "$answer.status" ]; do
  cat <&3
  pause
done
cat <&3
read -r status <"$answer.status"
exit "$status"
