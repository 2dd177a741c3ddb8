"""The relay of docker/relay, between networks: node -- relay -- client, without forwarding."""

import ctypes
import os
import pathlib
import subprocess

import pytest

from fixtures.ssh import job_lines, make_key, wait_for_text
from fixtures.support import PATIENCE, ROOT, wait_until

ACCOUNTS = "node:*:4001:4001::/:/bin/false\njump::4002:4002::/:/bin/false\n"


class Network:
    def __init__(self):
        self._holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; read -r end"],
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._holder.stdout.readline()
        self.pid = self._holder.pid
        self.prefix = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]
        self.run("ip link set lo up")

    def run(self, script):
        return subprocess.check_output([*self.prefix, "sh", "-ec", script], text=True)

    def link(self, other, name, subnet):
        """This end is SUBNET.1, and the other SUBNET.2."""
        self.run(f"ip link add {name} type veth peer name eth0 netns {other.pid};"
                 f"ip address add {subnet}.1/24 dev {name}; ip link set {name} up")
        other.run(f"ip address add {subnet}.2/24 dev eth0; ip link set eth0 up")

    def enter(self):
        namespace = os.open(f"/proc/{self.pid}/ns/net", os.O_RDONLY)
        assert ctypes.CDLL(None).setns(namespace, 0) == 0

    def close(self):
        self._holder.communicate()


class Relay:
    """start.sh and sshd_config as they are shipped, with the image's two accounts."""

    def __init__(self, folder):
        self.folder = folder
        self.node_key = make_key(folder / "node_key")
        (folder / "lib").mkdir()
        (folder / "passwd").write_text(pathlib.Path("/etc/passwd").read_text() + ACCOUNTS)
        self.network, self.node, self.client = Network(), Network(), Network()
        self.network.run("echo 0 >/proc/sys/net/ipv4/ip_forward")
        self.network.link(self.node, "inner", "10.71.1")
        self.network.link(self.client, "outer", "10.71.2")
        self._process = None

    def start(self):
        script = (f"mount --bind {self.folder}/passwd /etc/passwd;"
                  f"mount --bind {self.folder}/lib /var/lib; exec sh {ROOT}/docker/relay/start.sh")
        self._process = subprocess.Popen(
            [*self.network.prefix, "unshare", "--mount", "--pid", "--kill-child", "sh", "-ec",
             script],
            env={**os.environ, "RELAY_NODE_KEYS": (self.folder / "node_key.pub").read_text()})
        wait_until(lambda: ":2222" in self.network.run("ss -ltn"), "the relay")

    def stop(self):
        self._process.kill()
        self._process.wait()
        wait_until(lambda: ":2222" not in self.network.run("ss -ltn"), "the relay's end")


@pytest.fixture
def relay(root, scratch):
    made = Relay(scratch)
    made.start()
    yield made
    made.stop()
    for network in (made.network, made.node, made.client):
        network.close()


def test_a_client_without_a_route_to_the_node_gets_in(runner, relay, debug_job, alice, bob):
    runner.configure(debug={"relay": "node@10.71.1.1:2222", "relay_key": relay.node_key,
                            "relay_jump": "jump@10.71.2.1:2222"})
    alice.prefix = bob.prefix = relay.client.prefix
    assert "unreachable" in relay.client.run("ip route get 10.71.1.2 2>&1 || true")
    process = debug_job("- {run: exit 1, env: {OWN: mine}}", preexec_fn=relay.node.enter)
    session = alice.join(runner)
    assert session.announced.startswith("ssh -J jump@10.71.2.1:2222 -p ")
    assert session.says("echo $OWN") == "mine"
    assert "Permission denied" in bob.join(runner).run("true", status=255).stderr

    def refusal(*arguments):
        done = subprocess.run([*alice.prefix, "ssh", "-F", alice.config, "-p", "2222", "-o",
                               "ExitOnForwardFailure=yes", *arguments], stdin=subprocess.DEVNULL,
                              capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 255
        return done.stderr

    assert "open failed" in refusal("-v", "jump@10.71.2.1", "id")
    assert "open failed" in refusal("-v", "-i", relay.node_key, "node@10.71.2.1", "id")
    assert "forwarding failed" in refusal("-W", "10.71.1.2:22", "jump@10.71.2.1")
    assert "forwarding failed" in refusal("-NR", "127.0.0.1:3000:localhost:9", "jump@10.71.2.1")
    assert "Permission denied" in refusal("-N", "node@10.71.2.1")

    relay.stop()
    wait_for_text(runner, "is lost")
    relay.start()
    wait_for_text(runner, "The relay is back")
    session.run("gpu-runner continue")
    assert process.wait(PATIENCE) == 1
    assert sum("login from" in line for line in job_lines(runner)) == 2
