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
  elif ! systemctl is-active --quiet gpu-runner.service || gpu-runner config check >/dev/null; then
    # Running jobs go on, and the new daemon adopts them.
    systemctl try-restart gpu-runner.service || true
  else
    # A new daemon would not start, and nobody would report the running jobs.
    echo 'gpu-runner is not restarted, so the old daemon goes on.' \
      'Mend the above, then run: systemctl restart gpu-runner' >&2
  fi
fi
