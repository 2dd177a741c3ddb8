#!/bin/sh
# Starts the relay. RELAY_NODE_KEYS holds the nodes' public keys, one a line.
set -eu

: "${RELAY_NODE_KEYS:?set it to the public keys of the nodes}"
umask 022
mkdir -p /run/sshd /var/lib/relay
printf '%s\n' "$RELAY_NODE_KEYS" >/var/lib/relay/node_keys
[ -e /var/lib/relay/host_key ] || ssh-keygen -q -t ed25519 -N '' -f /var/lib/relay/host_key
exec /usr/sbin/sshd -D -e -f "$(dirname "$0")/sshd_config"
