"""The shell of a debug session: where it is, its terminal, files and ports."""

import re
import subprocess

import pytest

from fixtures.engine import BUSYBOX, on_engines
from fixtures.host import become_nobody
from fixtures.images import glibc, program, read
from fixtures.job import Journal
from fixtures.ssh import wait_for_text
from fixtures.support import PATIENCE, wait_until

FAILING = """
    - run: |
        mkdir -p build tools
        printf '#!/bin/sh\\necho own tool' >tools/tool; chmod +x tools/tool
        echo "$PWD/tools" >>"$GITHUB_PATH"
        echo EARLIER=set >>"$GITHUB_ENV"
    - name: Test
      working-directory: build
      env: {OWN: "it's mine"}
      run: id -u >user; test -e fixed || exit 7
    """
SERVER = "mkdir www; echo served >www/index.html; busybox httpd -p 18080 -h www >/dev/null 2>&1"


def check_shell(session, address, nodes):
    assert session.says('echo "$OWN, $EARLIER, $(tool), ${PWD#$GITHUB_WORKSPACE}"') == (
        "it's mine, set, own tool, /build")
    assert session.says("id -u") == session.says("cat user")
    opened = session.says(f"for node in {' '.join(nodes.values())}; do "
                          "(: <$node) 2>/dev/null && echo $node; done; echo $GPU_RUNNER_GPUS")
    assert opened.split() == [nodes[address], address]
    done = session.run("cat; echo err >&2; exit 3", stdin="piped", status=3)
    assert (done.stdout, done.stderr) == ("piped", "err\n")


def check_terminal(session, address):
    terminal = session.terminal()
    banner = terminal.expect("Commands.*retry")
    for text in ("Failed step  Test", "Exit status  7", "Verdict", address, "Time left"):
        assert text in banner
    wait_until(lambda: terminal.ask("stty size") == "24 100", "the size")
    terminal.resize(40, 132)
    wait_until(lambda: terminal.ask("stty size") == "40 132", "the new size")
    terminal.type("sh -c 'echo sleep$((1+1)); exec sleep 1000'\n")
    terminal.expect("sleep2")
    terminal.type("\x03")
    terminal.expect(r"\^C")
    assert terminal.ask("echo $?") == "130"
    return terminal, banner


def fetch_through(session, target, status=0):
    done = subprocess.run(session.command("-W", f"{target}:18080"), text=True, timeout=PATIENCE,
                          input="GET / HTTP/1.0\r\n\r\n", capture_output=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def check_copies(session, scratch, remote):
    content = bytes(range(256)) * 4000
    (scratch / "up").write_bytes(content)
    session.copy(scratch / "up", f":{remote}")
    assert session.says(f"wc -c <{remote}") == str(len(content))
    session.copy(f":{remote}", scratch / "down")
    assert (scratch / "down").read_bytes() == content


@pytest.mark.parametrize("sudo", [False, True])
def test_the_shell_is_where_the_step_was(runner, gpu_nodes, debug_job, alice, scratch, sudo):
    gpu_nodes.amd()
    runner.configure(pool=[{"name": "gpu", "gpus": 1, "sudo": sudo}])
    process = debug_job(FAILING, label="gpu")
    session = alice.join(runner)
    address = session.says("echo $GPU_RUNNER_GPUS")
    check_shell(session, address, gpu_nodes.nodes)
    terminal, _ = check_terminal(session, address)
    wait_until(lambda: "the job's own failure" in session.says("gpu-runner status"), "the verdict")
    check_copies(session, scratch, "copied")
    terminal.type("gpu-runner continue\n")
    terminal.expect("The session is over")
    assert terminal.process.wait(PATIENCE) == 0
    assert process.wait(PATIENCE) == 1


def test_the_ports_of_a_private_network_are_forwarded(runner, root, debug_job, alice):
    process = debug_job("- run: exit 1")
    session = alice.join(runner)
    session.run(SERVER)
    assert "served" in fetch_through(session, "localhost")
    assert "forwarding failed" in fetch_through(session, "127.0.0.2", status=255)
    session.run("gpu-runner continue")
    assert process.wait(PATIENCE) == 1


def test_a_runner_without_root_gives_a_terminal_in_its_private_network(runner, root, debug_job,
                                                                       alice):
    become_nobody(runner)
    process = debug_job("- run: exit 1")
    session = alice.join(runner)
    assert session.says("hostname -i") == "198.19.254.100"
    terminal = session.terminal()
    terminal.type("gpu-runner continue\n")
    terminal.expect("The session is over")
    assert process.wait(PATIENCE) == 1


def test_in_a_container_too(runner, engine, gpu_nodes, debug_job, alice, scratch):
    gpu_nodes.amd()
    runner.configure(debug={"retry_passes": True})
    process = debug_job(FAILING + "- run: ps | grep -c '[s]leep 1234' | sed 's/^/> /'",
                        label="gpu", keys=f"container: {{image: {BUSYBOX}, options: --user app}}")
    session = alice.join(runner)
    assert session.says("id -u; echo $GITHUB_WORKSPACE") == "1234\n/__w/project1/project1"
    address = session.says("echo $GPU_RUNNER_GPUS")
    check_shell(session, address, gpu_nodes.nodes)
    _, banner = check_terminal(session, address)
    check_copies(session, scratch, "copied")
    session.run(SERVER)
    container = re.search(r"-L PORT:(\S+):", banner).group(1)
    assert "served" in fetch_through(session, container)
    session.run("setsid sleep 1234 >/dev/null 2>&1 & touch fixed; gpu-runner retry")
    assert process.wait(PATIENCE) == 0
    assert Journal(runner).said == ["0"]


@on_engines("docker26")
def test_copies_reach_all_of_an_image_that_has_a_server(runner, engine, debug_job, alice, scratch):
    server = "/usr/lib/openssh/sftp-server"
    image = glibc(libraries_of=(server,)).plus({server: read(program(server))})
    name = engine.load("localhost/sftp:1", image)
    process = debug_job("- run: exit 1", keys=f"container: {name}")
    session = alice.join(runner)
    check_copies(session, scratch, "/etc/copied")
    session.run("gpu-runner continue")
    assert process.wait(PATIENCE) == 1


def test_a_dropped_shell_is_resumed_and_tmux_shares_one(runner, root, debug_job, alice, bob):
    program("tmux")
    process = debug_job("- run: exit 1", "--debug-key", bob.public_key)
    session = alice.join(runner)
    first = session.terminal()
    first.type("KEPT=still-here\n")
    assert first.ask("echo $KEPT") == "still-here"
    first.process.kill()
    wait_until(lambda: session.says("pgrep -cf 'debug-shel[l]'") == "1", "the drop to be noticed")

    other = bob.join(runner).terminal()
    assert other.ask("echo $KEPT") == ""
    second = session.terminal()
    second.expect("(?s)Resuming.*<=still-here>")
    assert second.ask("echo $KEPT again") == "still-here again"

    second.type("gpu-runner share\n")
    second.expect(r"\[debug\]")
    other.type("gpu-runner share\n")
    other.expect(r"\[debug\]")
    second.type("echo from-$((6*7))\n")
    other.expect("from-42")
    session.run("gpu-runner continue")
    wait_for_text(runner, "Debug session: closed")
    assert process.wait(PATIENCE) == 1
