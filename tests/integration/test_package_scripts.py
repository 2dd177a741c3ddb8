"""The packages' scripts where they must hold back. test_systemd.py has their ordinary course."""

import shlex
import subprocess

import pytest

from fixtures.support import ROOT, write_files


def run_script(name, scratch, *arguments, prologue=""):
    """With its paths moved below `scratch`."""
    text = (ROOT / "packaging" / name).read_text()
    for path in "/var/lib/", "/etc/", "/run/":
        text = text.replace(path, f"{scratch}{path}")
    return subprocess.run(["/bin/sh", "-ec", f"{prologue}\n{text}", name, *arguments], text=True,
                          capture_output=True)


@pytest.mark.parametrize("settings, restarts", [("", True), ("[node]\ncpu_job = 1", False)])
def test_an_upgrade_restarts_only_a_daemon_that_can_start_again(runner, scratch, settings,
                                                                restarts):
    runner.config.write_text(settings)
    (scratch / "run/systemd/system").mkdir(parents=True)
    programs = {"systemctl": 'echo "systemctl $*"',
                "gpu-runner": f'exec {shlex.join(runner.command_line())} "$@"'}
    for name, line in programs.items():
        write_files(scratch / "bin", {name: f"#!/bin/sh\n{line}\n"})
        (scratch / "bin" / name).chmod(0o755)
    done = run_script("after-install.sh", scratch, prologue=f"fresh=false PATH={scratch}/bin")
    assert done.returncode == 0
    assert ("systemctl try-restart" in done.stdout) == restarts
    assert ("cpu_job" in done.stderr and "old daemon goes on" in done.stderr) != restarts


def test_a_purge_deletes_nothing_through_a_jobs_mount(root, scratch):
    state = scratch / "var/lib/gpu-runner"
    write_files(scratch, {"models/weights": "dear", "var/lib/gpu-runner/jobs/1/mount/hidden": ""})
    subprocess.run(["mount", "--bind", scratch / "models", state / "jobs/1/mount"], check=True)
    try:
        done = run_script("deb/postrm", scratch, "purge")
    finally:
        subprocess.run(["umount", state / "jobs/1/mount"], check=True)
    assert (scratch / "models/weights").exists()
    assert done.returncode == 1 and "jobs/1/mount" in done.stderr
    assert run_script("deb/postrm", scratch, "purge").returncode == 0
    assert not state.exists()
