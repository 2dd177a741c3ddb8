"""A task that calls a workflow has several jobs on the node, and all outlive the daemon."""

from fixtures.support import wait_until
from fixtures.survival import agents, numbered, wait_for_no_leaks
from fixtures.survival_workflows import CALLED, called_with, job_of, workflow_with


def parts(log):
    """(heading, numbers) for each part of a call's log."""
    starts = [n for n, line in enumerate(log) if line.startswith("==> ")]
    return [(log[start][4:], numbered(log[start:end]))
            for start, end in zip(starts, [*starts[1:], None])]


def test_a_call_goes_on_with_the_file_that_it_began_with(daemon, gitea, rendezvous, ledger):
    library = gitea.repository(called_with(
        {"word": "${{ jobs.build.outputs.word }}"},
        off=job_of("exit 1", "cpu", **{"if": "false"}),
        build={"runs-on": "cpu", "outputs": {"word": "${{ steps.one.outputs.word }}"}, "steps": [
            {"run": ledger.script("build", 10)},
            {"id": "one", "run": "echo word=kept >>$GITHUB_OUTPUT"}]},
        # Both legs have one name.
        test=job_of(ledger.script("test${{ matrix.n }}", 10, "hold", 10), "gpu-4", needs="build",
                    name="test ${{ matrix.none }}", strategy={"matrix": {"n": [1, 2]}}),
        last=job_of(ledger.script("last", 10), needs="test")), private=False)
    repository = gitea.repository(workflow_with(
        call={"uses": f"{library.full_name}/{CALLED}@main"},
        next=job_of("echo said ${{ needs.call.outputs.word }}", needs="call")))
    rendezvous.wait_for("hold", 2)
    wait_until(lambda: len(numbered(repository.log("call"))) == 20, "the first leg's lines")

    daemon.kill()
    library.commit(called_with(other=job_of("exit 1")))
    daemon.serve()
    daemon.leave()
    rendezvous.open("hold")
    wait_until(lambda: not agents(daemon), "the legs to end")
    daemon.serve()

    assert repository.result("call") == "success"
    ten, twenty = list(range(1, 11)), list(range(1, 21))
    assert parts(repository.log("call")) == [
        ("call / off: skipped: its 'if' is false", []), ("call / build", ten),
        ("call / test", twenty), ("call / test", twenty), ("call / last", ten)]
    assert ledger.began() == {"build": 1, "test1": 1, "test2": 1, "last": 1}
    assert repository.result("next") == "success" and "said kept" in repository.log("next")
    wait_for_no_leaks(daemon)


def test_a_leg_that_failed_meanwhile_stops_its_sibling(daemon, gitea, rendezvous, ledger):
    script = ledger.script("leg", 3, "hold${{ matrix.n }}") + "; exit 1"
    repository = gitea.repository({
        **called_with(test=job_of(script, "gpu-4", strategy={"matrix": {"n": [1, 2]}})),
        **workflow_with(call={"uses": f"./{CALLED}"})})
    rendezvous.wait_for("hold1")
    rendezvous.wait_for("hold2")

    daemon.kill()
    rendezvous.open("hold1")
    wait_until(lambda: len(agents(daemon)) == 1, "the first leg to end")
    daemon.serve()

    assert repository.result("call") == "failure"
    log = repository.log("call")
    assert sorted(line for line in log if line.startswith("<== ")) == [
        "<== call / test (1): failure", "<== call / test (2): cancelled"]
    assert numbered(log) == [1, 2, 3, 1, 2, 3]
    wait_for_no_leaks(daemon)


def test_a_cancel_that_came_meanwhile_stops_a_call(daemon, gitea, rendezvous, ledger):
    repository = gitea.repository({
        **called_with(first=job_of(ledger.script("first", 3, "hold")),
                      second=job_of(ledger.script("second"), needs="first")),
        **workflow_with(call={"uses": f"./{CALLED}"})})
    rendezvous.wait_for("hold")

    daemon.kill()
    repository.cancel("call")
    daemon.serve()

    wait_until(lambda: repository.log("call")[-1:] == ["Result: cancelled"], "the log's end")
    assert "<== call / first: cancelled" in repository.log("call")
    assert numbered(repository.log("call")) == [1, 2, 3]
    assert (ledger.began(), ledger.ended()) == ({"first": 1}, {})
    wait_for_no_leaks(daemon)
