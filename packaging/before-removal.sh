# Shared by the .deb and the .rpm; not run for an upgrade.
# shellcheck shell=sh
if [ -d /run/systemd/system ]; then
  systemctl stop gpu-runner.service || true
fi
if command -v systemctl >/dev/null; then
  systemctl disable --quiet gpu-runner.service || true
fi
