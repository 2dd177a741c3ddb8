# Shared by the .deb and the .rpm. $fresh says whether this is a first installation.
# shellcheck shell=sh disable=SC2154
if command -v systemd-sysusers >/dev/null; then
  systemd-sysusers gpu-runner.conf
  systemd-tmpfiles --create gpu-runner.conf || true
fi
if $fresh && command -v systemctl >/dev/null; then
  systemctl enable --quiet gpu-runner.service
fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
  if $fresh; then
    systemctl start gpu-runner.service || true
  else
    # Running jobs go on, and the new daemon adopts them.
    systemctl try-restart gpu-runner.service || true
  fi
fi
