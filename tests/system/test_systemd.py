"""The .deb and its service, under real systemd in a clean Debian tree."""

import subprocess
import time

import pytest

from fixtures.host import need_owner_mapping
from fixtures.job import workflow_of
from fixtures.packages import make_newer, make_packages
from fixtures.runner import WORKFLOW
from fixtures.support import wait_until, write_files
from fixtures.survival import Ledger, numbered
from fixtures.systemd import UNIT, SystemdHost

EIGHT_GPUS = "/usr/share/doc/gpu-runner/examples/machines/8x-mi300x.xml"


@pytest.fixture(scope="session")
def deb(tmp_path_factory):
    return make_packages(tmp_path_factory.mktemp("packages")).deb


@pytest.fixture
def host(request, root, deb, scratch, gitea):
    """With the package installed, and the service registered with `gitea`."""
    with SystemdHost(scratch, in_memory=not hasattr(request, "param")) as booted:
        booted.install(deb)
        booted.register(gitea)
        yield booted


def push(gitea, script, label="cpu", keys=""):
    return gitea.repository({WORKFLOW: workflow_of(f"- run: |\n    {script}", keys, label)})


def test_a_job_lives_through_all_that_happens_to_the_daemon(host, deb, gitea, rendezvous, scratch):
    def upgrade():
        before = host.show("MainPID")
        host.install(make_newer(deb, scratch / "newer"))
        assert host.show("MainPID") not in (before, "0")

    def hang():
        host.amend_unit("WatchdogSec=10")
        pinged = host.show("WatchdogTimestampMonotonic")
        wait_until(lambda: host.show("WatchdogTimestampMonotonic") != pinged, "a ping")
        host.signal_daemon("STOP")
        assert host.journal("UNIT_RESULT=watchdog")

    events = {"restart": lambda: host.systemctl("restart"),
              "reload": lambda: host.systemctl("reload"), "upgrade": upgrade,
              "crash": lambda: host.signal_daemon("KILL"), "hang": hang}
    # Some lines are reported before each event, and some are written during it.
    parts = [part for name in events for part in (200, name, *[20, 0.05] * 10, f"{name}-over")]
    ledger = Ledger(rendezvous)
    repository = push(gitea, ledger.script("job", *parts))
    for name, happen in events.items():
        rendezvous.wait_for(name)
        rendezvous.open(name)
        happen()
        assert host.show("ActiveState") == "active"
        rendezvous.open(f"{name}-over")
    assert repository.result("main") == "success"
    assert numbered(repository.log("main")) == list(range(1, 400 * len(events) + 1))
    assert ledger.began() == ledger.ended() == {"job": 1}


def test_the_package_from_installation_to_purge(host, deb, gitea):
    verified = host("systemd-analyze", "verify", UNIT)
    assert verified.out + verified.err == ""
    assert host("id", "-u", "gpu-runner").out == "60710\n"
    assert host("stat", "-c", "%a", "/run/lock/gpu-runner", "/var/lib/gpu-runner").out.split() == [
        "1777", "700"]
    state, settings = host.root / "var/lib/gpu-runner", host.root / "etc/gpu-runner/config.toml"

    host("dpkg", "--remove", "gpu-runner")
    assert host.show("ActiveState") == "inactive"
    assert not (host.root / "usr/bin/gpu-runner").exists()
    assert list(state.glob("registrations/*.json")) and settings.exists()

    host.install(deb)
    assert (host.show("ActiveState"), host.show("UnitFileState")) == ("active", "enabled")
    assert push(gitea, "true").result("main") == "success"

    host("dpkg", "--purge", "gpu-runner")
    assert not list(host.root.glob("var/lib/gpu-runner*")) and not settings.parent.exists()
    assert not list(host.root.glob("etc/systemd/**/gpu-runner*"))


def test_stop_drains_and_then_cancels(host, gitea, rendezvous):
    host.amend_unit("TimeoutStopSec=5")
    patient = push(gitea, rendezvous.gate("patient"))
    rendezvous.wait_for("patient")
    host.systemctl("stop", "--no-block")
    host.wait_for("StatusText", "Draining for at most")
    # Past the unit's own time-out.
    time.sleep(6)
    rendezvous.open("patient")
    host.wait_for("ActiveState", "inactive")
    assert (host.show("Result"), patient.result("main")) == ("success", "success")

    host.configure(node={"drain_timeout": "1s"})
    host.systemctl("start")
    endless = push(gitea, rendezvous.gate("endless"))
    rendezvous.wait_for("endless")
    host.systemctl("stop")
    assert (host.show("Result"), endless.result("main")) == ("success", "failure")
    assert host("find", "/sys/fs/cgroup", "-name", "gpu-runner-job-*").out == ""
    events = "/sys/fs/cgroup/gpurunner.slice/cgroup.events"
    wait_until(lambda: "populated 0" in host("cat", events).out, "every process to end")


def test_what_the_operator_sees(host, gitea, rendezvous):
    host.amend_unit("ExecStart=", f"ExecStart=/usr/bin/gpu-runner serve --machine {EIGHT_GPUS}")
    host.wait_for("StatusText", "jobs: none; GPUs: 8 free; forges: 1 online")
    repository = push(gitea, rendezvous.gate("held", "$GPU_RUNNER_GPUS"), "gpu-2",
                      r'name: "x\nPRIORITY=0 \e[31m"')
    gpus = rendezvous.wait_for("held")[0].split(",")
    host.wait_for("StatusText", "jobs: 1 running; GPUs: 6 free, 2 leased")

    (started,) = host.journal(f"GPU_RUNNER_GPU={gpus[1]}")
    assert "started in pool" in started["MESSAGE"] and started["PRIORITY"] == "6"
    assert {name: value for name, value in started.items() if name.startswith("GPU_")} == {
        "GPU_RUNNER_JOB": "1", "GPU_RUNNER_JOB_NAME": "x PRIORITY=0  [31m", "GPU_RUNNER_GPU": gpus,
        "GPU_RUNNER_REPOSITORY": repository.full_name, "GPU_RUNNER_WORKFLOW": "ci.yml",
        "GPU_RUNNER_POOL": "mi300x-2gpu"}

    host("gpu-runner", "--machine", EIGHT_GPUS, "gpus", "quarantine", "7", "--reason", "fan")
    host.wait_for("StatusText", "1 quarantined")
    (sick,) = [entry for entry in host.journal("--priority=err") if "fan" in entry["MESSAGE"]]
    assert f"GPU {sick['GPU_RUNNER_GPU']} is quarantined" in sick["MESSAGE"]

    daemon = host.show("MainPID")
    for wrong, complaint in [({"node": {"cpu_job": 1}}, "cpu_job"),
                             ({"node": {}, "sandbox": {"expose": ["/absent"]}}, "/absent")]:
        host.configure(**wrong)
        assert "failed" in host.systemctl("reload", status=1).err
        assert any(complaint in entry["MESSAGE"] for entry in host.journal("--priority=err"))
        assert (host.show("SubState"), host.show("MainPID")) == ("running", daemon)
    assert rendezvous.waiting("held") == 1


def test_credentials_reach_the_daemon_and_no_job(host, gitea):
    write_files(host.root, {"root/token": "t" * 32, "root/key": "the relay's key"})
    host.configure(web={"port": 0, "token_file": "credential:page"},
                   debug={"relay_key": "credential:relay"})
    host.amend_unit("LoadCredential=page:/root/token", "LoadCredential=relay:/root/key",
                    "RestartSec=1h")
    host.systemctl("reload")
    assert host("gpu-runner", "web", "--json").json["token"] == "t" * 32
    given, kept = f"/run/credentials/{UNIT}", "/run/gpu-runner/credentials"
    repository = push(gitea, f'test ! -e {given} -a ! -e {kept} -a -z "$CREDENTIALS_DIRECTORY"')
    assert repository.result("main") == "success"

    host.systemctl("kill", "--kill-who=main", "--signal=KILL")
    host.wait_for("SubState", "auto-restart")
    host("test", "!", "-e", f"{given}/relay")
    assert host("cat", f"{kept}/relay").out == "the relay's key"
    host.systemctl("restart")
    host.systemctl("stop")
    host("test", "!", "-e", kept)


@pytest.mark.parametrize("host", ["on disk"], indirect=True)
def test_the_hardening_holds_for_jobs_and_leaves_them_sudo(host, gitea):
    need_owner_mapping(host.root)
    assert not [entry for entry in host.journal() if "device filter" in entry["MESSAGE"]]
    subprocess.run(["cp", "-a", "--parents", "usr/bin/sudo", "usr/libexec/sudo", "etc/pam.d/sudo",
                    host.root], cwd="/", check=True)
    host.configure(pool=[{"name": "cpu", "sudo": True}])
    host.systemctl("reload")
    repository = push(gitea, "; ".join([
        "sudo install -m 4755 /bin/true /usr/bin/mine", "sudo unshare -m mount -t tmpfs none /mnt",
        "setarch -R true", "perl -e 'socket(S, 2, 1, 0) or die; socket(S, 17, 3, 0) or print $!'"]))
    assert repository.result("main") == "success", repository.log("main")
    assert "Address family not supported by protocol" in repository.log("main")
