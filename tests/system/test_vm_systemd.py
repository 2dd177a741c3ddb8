"""The unit on a kernel whose cgroup version 2 has controllers, as most nodes have."""

import re
import shutil

from fixtures.gpus import write_kfd
from fixtures.job import workflow_of
from fixtures.packages import debian_tree, trixie_tree
from fixtures.sanitizers import not_with_sanitizers
from fixtures.support import write_files
from fixtures.vm import boot_systemd, copy_of

pytestmark = not_with_sanitizers("no report leaves the machine")

SETTINGS = """
    sandbox.isolation = "required"
    # This tree has no modprobe, and so no tun.
    pool_defaults.network = "host"
    pool = [{name = "cpu", cpus = 1, memory = "160Mi", processes = 40}]
"""

# No forge can be reached, so `run` starts the job, from the daemon's cgroup and by the same rules.
SCRIPT = """
    slice=/sys/fs/cgroup/gpurunner.slice
    systemctl start gpu-runner
    cd /project
    sh -c "echo \\$\\$ >$slice/gpu-runner.service/cgroup.procs; exec gpu-runner run ci.yml" &
    until job=$(echo $slice/gpu-runner-job-*/job); grep -qs . $job/steps/cgroup.procs; do
      kill -0 $! || exit
      sleep 1
    done
    echo $! >/sys/fs/cgroup/system.slice/test.service/cgroup.procs
    for order in "reload gpu-runner" "restart gpu-runner" daemon-reload "stop gpu-runner" \\
                 daemon-reload "start gpu-runner"; do
      systemctl $order
      echo "[[$order: $? $(cat $job/memory.max $job/pids.max | xargs)" \\
           "$(grep -c '^[0-3]$' $job/cpuset.cpus) $(grep populated $job/cgroup.events)]]"
    done
"""


def test_a_job_keeps_its_limits_whatever_systemd_does(root, runner, scratch):
    with copy_of(debian_tree(), scratch) as tree:
        shutil.move(runner.repository({"ci.yml": workflow_of("- run: sleep 1h")}), tree / "project")
        write_files(tree, {"etc/gpu-runner/config.toml": SETTINGS})
        console = boot_systemd(tree, SCRIPT)
    print(console)
    outcomes = re.findall(r"\[\[[^:\n]*: (.*)\]\]", console)
    assert outcomes == 6 * [f"0 {160 << 20} 40 1 populated 1"]


ENGINE_SETTINGS = """
    containers.engine = "docker"
    sandbox.isolation = "required"
    node.gpus = ["0000:c1:00.0"]
    pool = [{name = "gpu", gpus = 1, memory = "400Mi"}]
"""

# All else of the unit applies to the job, as it does to one that the daemon starts.
RUN_INSTEAD_OF_SERVE = """
    [Service]
    Type=oneshot
    Restart=no
    WatchdogSec=0
    TimeoutStartSec=infinity
    WorkingDirectory=/project
    ExecStart=
    ExecStart=/usr/bin/gpu-runner run ci.yml
    StandardOutput=tty
    StandardError=tty
"""

PRIVILEGED = """
    - run: |
        mkdir -p image/bin; cp /bin/busybox /inside image/bin; ln -s busybox image/bin/sh
        tar -C image -c . | docker import - localhost/small
        docker run --privileged --pid=host --ulimit memlock=-1 -v /nodes:/nodes \\
          --memory 1g --memory-swap 1g localhost/small sh /bin/inside
"""

# /nodes has a node of each GPU. The job's is renderD129.
INSIDE = """
    say() { echo "[[$*]]"; }
    say systemd $(ps | grep -c '[s]ystemd') $(cat /proc/*/comm | grep -xm1 'dockerd\\|podman')
    say memlock $(ulimit -l) memory $(cat /sys/fs/cgroup/memory.max)
    say $(ls /dev/dri)
    for node in /dev/dri/renderD129 /nodes/renderD129 /nodes/renderD128; do
      say $node $( (true <$node) 2>&1 | sed 's/.*: //')
    done
    for limit in $(find /sys/fs/cgroup /proc/1/root/sys/fs/cgroup -name memory.max); do
      echo max >$limit
    done 2>/dev/null
    dd if=/dev/zero of=/dev/null bs=50M count=1 2>/dev/null; say modest $?
    dd if=/dev/zero of=/dev/null bs=450M count=1 2>/dev/null; say hog $?
    exit 1
"""

ENGINE_SCRIPT = """
    mount -t tmpfs tmpfs /sys/class; mkdir /sys/class/kfd; cp -r /kfd /sys/class/kfd/kfd
    mkdir /dev/dri; mknod /dev/kfd c 1 5
    mknod -m 666 /dev/dri/renderD128 c 7 0; mknod -m 666 /dev/dri/renderD129 c 7 128
    cp -a /dev/dri /nodes
    systemctl start gpu-runner
    sed -i s/docker/podman/ /etc/gpu-runner/config.toml
    systemctl start gpu-runner
    echo "[[left $(find /sys/fs/cgroup -name 'gpu-runner-job-*' | wc -l)]]"
"""


def test_a_privileged_container_has_only_what_its_job_has(root, runner, scratch):
    """With Docker 26, and then with Podman 5."""
    with copy_of(trixie_tree(), scratch) as tree:
        write_kfd(tree / "kfd", [{"bus": 0xc0, "numa": 0}, {"bus": 0xc1, "numa": 1}])
        shutil.move(runner.repository({"ci.yml": workflow_of(PRIVILEGED, label="gpu")}),
                    tree / "project")
        write_files(tree, {
            "etc/gpu-runner/config.toml": ENGINE_SETTINGS, "inside": INSIDE,
            "etc/systemd/system/gpu-runner.service.d/run.conf": RUN_INSTEAD_OF_SERVE})
        # The client would start each of its plugins, which takes the emulator seconds.
        shutil.rmtree(tree / "usr/libexec/docker")
        console = boot_systemd(tree, ENGINE_SCRIPT)
    print(console)
    limits = [f"memlock unlimited memory {1 << 30}", "renderD129", "/dev/dri/renderD129",
              "/nodes/renderD129", "/nodes/renderD128 Operation not permitted", "modest 0",
              "hog 137"]
    assert re.findall(r"\[\[([^$\n]*)\]\]", console) == [
        "systemd 0 dockerd", *limits, "systemd 0 podman", *limits, "left 0"]
    assert console.count("for lack of RAM, at 400 MiB") == 2
