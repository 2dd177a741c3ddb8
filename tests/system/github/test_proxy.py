"""[network] through a real proxy, to a stand-in that takes no connection from anyone else."""

from fixtures.github.server import Listener
from fixtures.support import wait_until
from fixtures.tinyproxy import Tinyproxy

ACTION = "runs: {using: composite, steps: [{shell: sh, run: echo from the action}]}"


def test_the_settings_alone_reach_github(github, runner, scratch, rendezvous, monkeypatch):
    callers = set()

    def is_proxy(_listener, _connection, address):
        callers.add(address[0])
        return address[0] == Tinyproxy.source

    monkeypatch.setattr(Listener, "verify_request", is_proxy)
    runner.configure(node={"cpu_jobs": 1}, pool=[{"name": "cpu"}])
    github.add_action("acme/tell@v1", {"action.yml": ACTION})
    with Tinyproxy(scratch) as proxy:
        proxy.connect(runner, ca_file=github.ca_file)
        token = github.personal_token()
        runner("register", "--forge", "github", "--url", github.url, "--token", "-", stdin=token)
        runner("doctor", "--github")
        runner.serve()
        job = github.queue([{"name": "Use", "uses": "acme/tell@v1"},
                            f"echo live; {rendezvous.gate('heard')}"], labels=["cpu"])
        wait_until(lambda: "live" in job.live_lines(), "a line on the WebSocket")
        rendezvous.open("heard")
        assert job.wait().conclusion == "succeeded" and "from the action" in job.log("Use")
        runner.stop()
        runner("unregister")
    assert callers == {proxy.source} and proxy.password not in runner.log()
