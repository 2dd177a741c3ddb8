"""A pool with network = "private", through the real slirp4netns."""

import pathlib
import socket
import sys

import pytest

from fixtures.host import arrange_host, need_owner_mapping
from fixtures.images import program
from fixtures.job import run_job, workflow_of
from fixtures.support import PATIENCE, free_port, missing, write_files

pytestmark = pytest.mark.usefixtures("root")

# Answers every question for an IPv4 address with 192.0.2.1, and greets whoever connects there.
SERVERS = """
    import os, select, socket, sys
    names = socket.socket(type=socket.SOCK_DGRAM)
    names.bind((sys.argv[1], 53))
    greeter = socket.create_server(("192.0.2.1", 80))
    runner = os.pidfd_open(int(sys.argv[2]))
    if os.fork():
        sys.exit()
    while runner not in (ready := select.select([names, greeter, runner], [], [])[0]):
        if greeter in ready:
            with greeter.accept()[0] as client:
                client.sendall(b"hello from outside")
        if names in ready:
            query, asker = names.recvfrom(512)
            question = query[12:query.index(0, 12) + 5]
            found = question[-3] == 1
            record = bytes.fromhex("c00c 0001 0001 00000000 0004 c0000201") * found
            head = query[:2] + bytes([0x81, 0x80, 0, 1, 0, found, 0, 0, 0, 0])
            names.sendto(head + question + record, asker)
    """


@pytest.fixture
def pool(runner):
    """Sets further keys of the pool."""
    program("slirp4netns")
    if not pathlib.Path("/dev/net").is_dir():
        missing("needs the kernel's tun driver")
    arrange_host(runner, "mount -t tmpfs tmpfs /dev/net; mknod /dev/net/tun c 10 200")

    def configure(**keys):
        runner.configure(pool=[{"name": "cpu", "network": "private", **keys}], node={"cpu_jobs": 2})

    configure()
    return configure


def test_two_jobs_listen_on_the_same_port_at_once(runner, pool, rendezvous):
    pool(host_ports=[rendezvous.port])
    runner.run(workflow_of(f"""
        - run: |
            python3 - <<'END'
            import os, socket
            server = socket.create_server(("", 29500))
            if os.fork() == 0:
                os.closerange(0, 3)
                while True:
                    with server.accept()[0] as client:
                        client.sendall(b"${{{{ matrix.leg }}}}")
            END
            {rendezvous.barrier("up", 2)}
            heard="$(cat </dev/tcp/127.0.0.1/29500)$(cat </dev/tcp/$(hostname)/29500)"
            {rendezvous.barrier("heard", 2, "${{ matrix.leg }} $heard")}
        """, "strategy: {matrix: {leg: [a, b]}}"))
    assert sorted(rendezvous.arrivals("heard")) == ["a aa", "b bb"]


@pytest.mark.parametrize("name_server, sudo", [("127.0.0.53", False), ("192.0.2.1", False),
                                               ("127.0.0.53", True)])
def test_a_job_finds_and_reaches_a_server_outside(runner, pool, scratch, name_server, sudo):
    if sudo:
        need_owner_mapping("/", scratch)
    pool(sudo=sudo)
    write_files(scratch, {"servers.py": SERVERS, "resolv.conf": f"nameserver {name_server}\n"})
    arrange_host(runner, f"""
        mount --bind {scratch}/resolv.conf /etc/resolv.conf
        {program("ip")} link set lo up
        {program("ip")} address add 192.0.2.1/32 dev lo
        {sys.executable} {scratch}/servers.py {name_server} $$ </dev/null >/dev/null 2>&1
        """, "--net")
    prefix = "sudo" if sudo else ""
    fetch = f"{prefix} bash -c 'cat </dev/tcp/server.test/80'"
    job = run_job(runner, f'- run: echo "> $({fetch})"')
    assert job.said == ["hello from outside"]


def test_of_the_hosts_loopback_a_job_reaches_only_a_proxy_or_forge(runner, pool, rendezvous):
    greeting = rendezvous.signal("hello")
    steps = f"""
        - run: |
            for address in 127.0.0.1 198.19.254.2 198.19.254.3; do
              if {greeting.replace("127.0.0.1", "'$address'")}; then
                echo "> $address"
              fi
            done
        """
    assert run_job(runner, steps).said == []
    proxy = {"https_proxy": f"127.0.0.1:{rendezvous.port}"}
    assert run_job(runner, steps, env=proxy).said == ["127.0.0.1"]
    # A repository without a remote counts as one of the server of actions.
    runner.configure(actions={"url": f"http://localhost:{rendezvous.port}"})
    assert run_job(runner, steps).said == ["127.0.0.1"]


def test_no_datagram_reaches_the_hosts_loopback(runner, pool):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(PATIENCE)
        port = server.getsockname()[1]
        # The gateway handles packets in order, so the refusal comes after all the datagrams.
        run_job(runner, f"""
            - shell: python3 {{0}}
              run: |
                import socket
                client = socket.socket(type=socket.SOCK_DGRAM)
                client.bind(("198.19.254.100", 0))
                client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
                for address in "127.0.0.1", "198.19.254.2", "198.19.254.3":
                    client.sendto(address.encode(), (address, {port}))
                assert socket.socket().connect_ex(("198.19.254.2", {port})) != 0
            """)
        server.sendto(b"the test's own", server.getsockname())
        assert server.recv(100) == b"the test's own"


def test_the_helper_leaves_shared_mounts_alone_and_ends_with_the_job(runner, pool, scratch):
    pool(host_ports=[free_port()])
    arrange_host(runner, f"""
        mount --make-rshared /; cat /proc/mounts >{scratch}/before
        "$@"
        cat /proc/mounts >{scratch}/after; pgrep -c slirp4netns >{scratch}/left || exit 0
        """, "--pid", "--fork", "--mount-proc")
    run_job(runner, "- run: test -e /proc/sys/net/ipv4/conf/eth0")
    assert (scratch / "before").read_text() == (scratch / "after").read_text()
    assert (scratch / "left").read_text() == "0\n"


def test_a_host_that_cannot_make_one_is_told_why(runner):
    program("slirp4netns")
    runner.configure(pool=[{"name": "cpu", "network": "private"}])
    arrange_host(runner, "test ! -d /dev/net || mount -t tmpfs tmpfs /dev/net")
    assert "modprobe tun" in runner.run(workflow_of("- run: 'true'"), status=2).err
