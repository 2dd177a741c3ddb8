"""The root in which the GPU workflows run, and its guard."""

import itertools
import json

import pytest

from fixtures.throwaway import guard
from fixtures.throwaway.launch import run_inside

SCRIPT = """
    check() { python3 -c 'from fixtures.throwaway import guard; print("=", *guard.faults())'; }
    check
    test ! -e "$1"
    mkdir -p "$1" && echo inside >"$1/file"
    if touch /shown/file; then exit 1; fi

    mount -o remount,bind,rw /shown && check && umount /shown
    ip link add bridge0 type bridge && check && ip link delete bridge0
    mknod /dev/other c 1 5 && check && rm /dev/other
    mkdir /old && mount -t tmpfs old /old && exec 7</old && umount --lazy /old
    check | sed -E 's,/proc/[0-9]+,,g'
    """


def test_the_guard_refuses_outside():
    with pytest.raises(guard.NotIsolated, match="not started by run_inside"):
        guard.require_isolation()


def test_the_guard_would_know_this_root_and_these_namespaces(monkeypatch):
    monkeypatch.setenv("GPU_RUNNER_TEST_SANDBOX", "1")
    monkeypatch.setenv(guard.VARIABLE,
                       json.dumps({"name": "throwaway-0", "namespaces": guard.namespaces()}))
    found = set(itertools.takewhile(lambda fault: "writable" not in fault, guard.faults()))
    assert found >= {"the root is not the throw-away image", "the net namespace is shared",
                     "the mnt namespace is shared", "the pid namespace is shared"}


def test_writes_stay_inside_and_the_guard_sees_each_opening(root, scratch):
    done = run_inside(["bash", "-ec", SCRIPT, "bash", scratch], ["iproute2"],
                      given={"/shown": scratch})

    assert done.returncode == 0, done.stdout
    assert not list(scratch.iterdir())
    clean, bind, interface, device, descriptor = (
        line[2:] for line in done.stdout.splitlines() if line.startswith("="))
    assert clean == ""
    assert bind == "/shown is writable, and was not made for this root"
    assert interface == "there is a network interface bridge0"
    assert device == "/dev/other is a device of the machine"
    assert descriptor.startswith("/fd/7 leads to the machine's files")
