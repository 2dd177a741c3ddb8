"""examples/rolling-upgrade.sh on simulated nodes. Only gpu-runner is real on them."""

import shlex
import shutil
import subprocess

import pytest

from fixtures.runner import EIGHT_GPUS, Runner
from fixtures.support import PATIENCE, ROOT, write_files

# After a reboot a node refuses one connection, and its file `booted` takes effect.
SSH = r"""#!/bin/bash
shift 5
cd "$NODES/$1" && shift || exit 255
[[ ! -e down ]] || { rm down; exit 255; }
echo "${PWD##*/} $*" >>../calls
case "$*" in
  "sudo gpu-runner "*) exec bash program "${@:3}" ;;
  "cat /proc/sys/kernel/random/boot_id") cat boot ;;
  "sudo systemctl reboot") echo again >>boot; : >down; source ./booted; exit 255 ;;
  "sudo systemctl start gpu-runner" | sudo*apt-get*) ;;
  *) exit 127 ;;
esac
"""


@pytest.fixture
def nodes(scratch):
    write_files(scratch / "bin", {"ssh": SSH, "sleep": "#!/bin/sh\n"})
    for name in "ssh", "sleep":
        (scratch / "bin" / name).chmod(0o755)
    for name in "bash", "cat", "rm", "sed":
        (scratch / "bin" / name).symlink_to(shutil.which(name))
    made = {name: Runner(scratch / "nodes" / name) for name in ("a", "b")}
    for node in made.values():
        node.machine = EIGHT_GPUS
        node.configure(disk={"min_free": "1Mi"})
        write_files(node.folder, {"program": f'exec {shlex.join(node.command_line())} "$@"',
                                  "boot": "first\n", "booted": ""})
    return made


def upgrade(nodes, scratch):
    env = {**nodes["a"].env, "PATH": str(scratch / "bin"), "NODES": str(scratch / "nodes")}
    done = subprocess.run([ROOT / "examples/rolling-upgrade.sh", *nodes], env=env, text=True,
                          capture_output=True, timeout=3 * PATIENCE)
    return done, (scratch / "nodes/calls").read_text().splitlines()


def is_drained(node):
    return node("gpus", "--json").json["drained"] is not None


def test_one_node_after_another_is_drained_rebooted_and_resumed(nodes, scratch):
    done, calls = upgrade(nodes, scratch)
    assert done.returncode == 0, done.stdout + done.stderr
    stages = [f"{call[0]} {word}" for call in calls for word in call.split()
              if word in ("drain", "reboot", "doctor", "resume")]
    assert stages == [f"{name} {stage}" for name in nodes
                      for stage in ("drain", "reboot", "doctor", "resume")]
    assert not any(map(is_drained, nodes.values()))


@pytest.mark.parametrize("booted, complaint", [
    ("sed -i s/1Mi/9000Ti/ config.toml", "less than disk.min_free"),
    ("""sed -i '$ a pool = [{name = "cpu"}]' config.toml
        sed -i 's/^node = {/&gpus = ["%s"], /' config.toml""", "does not have the GPUs"),
    ("echo first >boot", "has not come back"),
], ids=["doctor fails", "GPUs are gone", "no reboot"])
def test_a_node_that_is_unwell_stays_drained_and_stops_the_rest(nodes, scratch, booted, complaint):
    first_gpu = nodes["a"]("gpus", "--json").json["gpus"][0]["pci"]
    (nodes["a"].folder / "booted").write_text(booted.replace("%s", first_gpu))
    done, calls = upgrade(nodes, scratch)
    assert done.returncode == 1 and complaint in done.stdout + done.stderr
    assert is_drained(nodes["a"]) and not [call for call in calls if call.startswith("b ")]
