#!/usr/bin/env bash
# Usage: rolling-upgrade.sh NODE...
# Upgrades and reboots one node at a time, and stops at the first that does not come back well. That
# node stays drained.
set -euo pipefail

readonly boot_id=/proc/sys/kernel/random/boot_id

on_node() {
  ssh -n -o ConnectTimeout=10 -o ServerAliveInterval=10 "$node" "$@"
}

list_gpus() {
  on_node sudo gpu-runner gpus --json | sed -n 's/^ *"pci": "\(.*\)".*/\1/p'
}

reboot_node() {
  local before now
  before=$(on_node cat "$boot_id")
  # 255 means that the connection was cut.
  on_node sudo systemctl reboot || (($? == 255))
  for _ in {1..180}; do
    sleep 10
    if now=$(on_node cat "$boot_id") && [[ $now != "$before" ]]; then
      return
    fi
  done
  echo "$node has not come back" >&2
  exit 1
}

for node in "$@"; do
  on_node sudo gpu-runner drain --wait --reason upgrade
  gpus=$(list_gpus)
  on_node sudo apt-get update
  on_node sudo DEBIAN_FRONTEND=noninteractive apt-get -y --with-new-pkgs \
    -o Dpkg::Options::=--force-confold upgrade
  reboot_node
  # This waits for the service that the boot is starting.
  on_node sudo systemctl start gpu-runner
  on_node sudo gpu-runner doctor
  # To `doctor`, a node whose driver did not load may be one that has no GPUs.
  if [[ $(list_gpus) != "$gpus" ]]; then
    echo "$node does not have the GPUs that it had" >&2
    exit 1
  fi
  on_node sudo gpu-runner resume
done
