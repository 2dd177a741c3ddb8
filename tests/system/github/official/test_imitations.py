"""What the node does when GitHub's own runner misbehaves or cannot be had. Scripts stand for it."""

import pytest

from fixtures.github.official_node import ONE, PACKAGED, history, runner_of
from fixtures.github.releases import Release, archive_of_programs
from fixtures.health import states
from fixtures.support import wait_until
from fixtures.web import Web


def imitation(script, version=PACKAGED, **options):
    programs = {"./bin/Runner.Listener": script, "./externals/node": ""}
    return Release(version, archive_of_programs(programs), **options)


# It calls the hook as GitHub's runner does, with these variables.
CALL_HOOK = """
    echo Listening for Jobs
    export GITHUB_SERVER_URL=https://github.com GITHUB_REPOSITORY=acme/app GITHUB_JOB=build
    export GITHUB_EVENT_PATH=$PWD/event.json; echo '{}' >$GITHUB_EVENT_PATH
    hook() { rm -f job-started.call; env "$@" bash -e $ACTIONS_RUNNER_HOOK_JOB_STARTED; }
    """


def test_only_the_first_word_of_the_hook_counts(root, github, node, serve, rendezvous):
    node.configure(volume=[{"name": "data", "path": "/opt/data", "writable": True}])

    def note(when):
        return rendezvous.signal("seen", f"{when} $(stat -f -c %T /opt/data) "
                                         "$(ls /home/.gpu-runner | grep -c '^ccache')")

    github.release = imitation(CALL_HOOK + f"""
        {note("before")}; {rendezvous.gate("start")}
        hook GITHUB_EVENT_NAME=pull_request GITHUB_REF=refs/pull/7/merge
        {note("after")}
        hook GITHUB_EVENT_NAME=push GITHUB_REF=refs/heads/main
        {note("again")}
        {rendezvous.gate("end")}""")
    serve({**ONE, "volumes": ["data"]}, runner="official")
    job = github.queue(["true"], ["one"])
    rendezvous.wait_for("start")
    with github.changing():
        job.scale_set.tell("JobStarted", job, runnerName=github.runners()[0].name,
                           eventName="pull_request", workflowRunId=0)
    rendezvous.open("start")
    rendezvous.wait_for("end")
    assert rendezvous.arrivals("seen")[:3] == ["before tmpfs 0", "after overlayfs 1",
                                               "again overlayfs 1"]
    levels = {each.name for each in node.state.glob("caches/*/*") if each.is_dir()}
    assert [level for level in levels if level.startswith("pull-7-secrets-")]
    assert not [level for level in levels if level.startswith("branch-")]


def test_what_the_scale_set_told_outlives_a_reload(root, github, node, serve, rendezvous):
    github.release = imitation(CALL_HOOK + f"""
        echo '1: Running job: x'; {rendezvous.gate("start")}
        hook GITHUB_EVENT_NAME=push GITHUB_REF=refs/heads/main
        {rendezvous.gate("end")}""")
    serve(runner="official")
    job = github.queue(["true"], ["one"], name="build (a)")
    rendezvous.wait_for("start")
    with github.changing():
        job.scale_set.tell("JobStarted", job, runnerName=github.runners()[0].name,
                           eventName="pull_request")
    wait_until(lambda: node.status()["jobs"][0]["name"] == "build (a)", "JobStarted")
    wait_until(lambda: not job.scale_set.message, "its message to be deleted")
    node("reload")
    rendezvous.open("start")
    rendezvous.wait_for("end")
    assert "its hook and its scale set name different events" in node.log()


def test_one_that_does_not_hear_a_cancel_is_shut_down(github, node, serve, rendezvous):
    github.release = imitation(CALL_HOOK + f"""
        echo '1: Running job: build (b)'; hook GITHUB_EVENT_NAME=push
        exec {rendezvous.gate("work")}""")
    serve(runner="official", official_timeout="3s")
    github.queue(["true"], ["one"])
    rendezvous.wait_for("work")
    running = node.status()["jobs"][0]
    # No JobStarted has come.
    assert running["name"] == "build (b)"
    node("cancel", running["id"])
    assert history(node, 1)[-1]["result"] == "cancelled"
    assert "always() and post steps are skipped" in node("logs", running["id"]).out


@pytest.mark.parametrize("script, cause", [
    ("echo No luck; exit 1", "exited with status 1 before it took a job; it last said: No luck"),
    ("exit 4", "stopped to update itself"),
    ("sleep 1000", "did not connect within"),
    ("echo '1: Running job: x'; echo '2: Job x completed with result: Failed'; sleep 1000",
     "did not exit after its job"),
], ids=["exits", "updates", "hangs", "stays"])
def test_one_that_misbehaves_frees_its_gpus_and_is_reported(github, node, serve, script, cause):
    github.release = imitation(script)
    serve(runner="official", official_timeout="1s" if "sleep" in script else "2m")
    job = github.queue(["true"], ["one"])
    wait_until(lambda: cause in node.log(), "the daemon to say so")
    assert any(each["verdict"]["kind"] == "runner" and cause in each["verdict"]["message"]
               for each in history(node, 1))
    with github.changing():
        job.labels = ["elsewhere"]
        github.dispatcher.unassign(job)
    wait_until(lambda: set(states(node, "status")) == {"free"} and not github.runners(),
               "its GPUs and runners to go")


def test_one_that_github_has_given_up_is_stopped(github, node, serve, rendezvous):
    github.release = imitation(CALL_HOOK + f"""
        hook GITHUB_EVENT_NAME=push; trap '' INT; {rendezvous.gate("hangs")}""")
    serve(runner="official", official_timeout="1s")
    github.queue(["true"], ["one"])
    rendezvous.wait_for("hangs")
    with github.changing():
        for each in github.runners():
            each.deleted = True
    wait_until(lambda: "did not stop within" in node.log(), "it to be killed")
    assert "GitHub no longer has it" in node.log()


def test_a_bad_download_is_never_run_and_a_newer_release_replaces_one_that_fails(
        github, node, serve, rendezvous, scratch):
    script = rendezvous.signal("ran", "bad")
    programs = {"./bin/Runner.Listener": script, "./externals/node": ""}
    bad = [(imitation(script, cut=True), "the download failed"),
           (imitation(script, checksum="0" * 64), "does not have the checksum"),
           (imitation(script, checksum=""), "gives no checksum"),
           (Release(PACKAGED, archive_of_programs({**programs, "./../../../../out": ""})),
            "leaves the folder"),
           (Release(PACKAGED, archive_of_programs({"./other": ""})), "lacks bin/Runner.Listener")]
    serve(runner="official", retry_refused="100ms")
    github.queue(["true"], ["one"])
    for github.release, cause in bad:
        wait_until(lambda: cause in node.wait_for_forge("refused")["detail"], cause)
    assert not list(scratch.glob("**/out")) and not github.registry.ever
    assert not list(node.state.glob("official-runner/2.*"))

    github.release = imitation(rendezvous.signal("ran", "old"))
    rendezvous.wait_for("ran")
    github.release = imitation(rendezvous.gate("new"), "2.400.0")
    rendezvous.wait_for("new")
    assert set(rendezvous.arrivals("ran")) == {"old"} and runner_of(node)["version"] == "2.400.0"


def test_a_named_folder_must_hold_a_release(node, serve, scratch):
    serve(runner="official", official_folder=scratch)
    assert "unpack a release of actions/runner there" in node.wait_for_forge("refused")["detail"]


@pytest.mark.parametrize("setting, remedy", [("auto", "GitHub's own runner then takes the jobs"),
                                             ("native", 'set github.runner = "auto"')])
def test_the_end_of_our_version_is_announced(github, node, setting, remedy):
    github.release = imitation("exit 1")
    node.configure(pool=[ONE], github={"runner": setting})
    token = github.personal_token()
    assert "refuses runner version" not in github.register(node, token=token).err
    github.settings.version_ends_in = 10 * 86400
    github.settings.poll_hold = 0.1
    assert remedy in github.register(node, "--replace", token=token).err
    assert remedy in node("doctor", "--github").out
    node.serve()
    wait_until(lambda: remedy in node("status").out, "the warning")
    assert Web(node).metric("github_version_warnings") == 1
    if setting == "auto":
        wait_until(lambda: "own runner is ready" in node.log(), "the download")
    assert (runner_of(node)["kind"], bool(github.calls("downloads"))) == (
        "native", setting == "auto")


def test_a_fixed_split_is_told_that_it_cannot_fall_back(github, node):
    node.configure(pool=[{**ONE, "runners": 1}])
    remedy = "register with an App or a personal access token"
    assert remedy in github.register(node).err
    assert remedy in node("doctor", "--github").out
    node.serve()
    assert remedy in node("status").out and runner_of(node)["reason"] == "no_scale_sets"
