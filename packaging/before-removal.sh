# Shared by the .deb and the .rpm; not run for an upgrade.
# shellcheck shell=sh
if [ -d /run/systemd/system ]; then
  echo 'Stopping gpu-runner; running jobs may finish first, for up to node.drain_timeout.'
  systemctl stop gpu-runner.service || true
fi
if command -v systemctl >/dev/null; then
  systemctl disable --quiet gpu-runner.service || true
fi
