"""The real cache and artifact libraries in jobs from a real Gitea."""

import pytest

from fixtures.clients import (ACTION, ARTIFACT_LIBRARIES, chain, digest, download, make_files,
                              provide_clients, said, upload, use)
from fixtures.runner import WORKFLOW


def test_artifacts_go_to_gitea_and_caches_stay_on_the_node(node, gitea):
    provide_clients(node).register(gitea)
    node.serve()
    unzipped = """
        await new lib.DefaultArtifactClient()
          .uploadArtifact('raw', ['data/random'], 'data', {skipArchive: true})
          .catch(error => say(/remove 'archive: false'/.test(error.message)));"""
    make = [make_files("9M"), digest("data"), use("cache6", "await lib.saveCache(['data'], 'k-1')"),
            *(upload(name, name) for name in ARTIFACT_LIBRARIES), use("artifact6", unzipped)]
    take = [use("cache3", "say(await lib.restoreCache(['data'], 'k-'))"), digest("data")]
    for name in ARTIFACT_LIBRARIES:
        take += [download(name, name, name), digest(name)]
    repository = gitea.repository({WORKFLOW: chain(make=make, take=take), **ACTION})

    assert repository.result("make") == "success", repository.log("make")
    assert repository.result("take") == "success", repository.log("take")
    files, refused = said(repository.log("make"))
    assert refused == "true"
    assert said(repository.log("take")) == ["k-1", files, files, files, files]
    # Gitea lists only those of version 4.
    listed = repository.api("GET", "/actions/artifacts")["artifacts"]
    assert sorted(artifact["name"] for artifact in listed) == ["artifact2", "artifact6"]
    assert not (node.state / "artifacts").exists()


MODES = {
    WORKFLOW: """
        on: push
        cache-mode: read
        jobs:
          reads: {runs-on: cpu, steps: [uses: actions/checkout@v4, uses: ./save]}
          writes:
            runs-on: cpu
            cache-mode: write-only
            steps: [uses: actions/checkout@v4, uses: ./save]
          calls: {cache-mode: none, uses: ./.github/workflows/called.yml}
        """,
    ".github/workflows/called.yml": """
        on: workflow_call
        jobs:
          inner: {runs-on: cpu, steps: [uses: actions/checkout@v4, uses: ./save]}
        """,
    "save/action.yml": "runs: {using: node20, main: main.js}",
    "save/main.js": """
        const env = process.env;
        fetch(`${env.ACTIONS_CACHE_URL}_apis/artifactcache/caches`, {
          method: 'POST', headers: {authorization: `Bearer ${env.ACTIONS_RUNTIME_TOKEN}`},
          body: JSON.stringify({key: env.GITHUB_JOB, version: '1'}),
        }).then(answer => console.log(`${env.GITHUB_JOB} ${env.ACTIONS_CACHE_MODE} ${answer.ok}`));
        """}


@pytest.mark.parametrize("through", ["run", "gitea"])
def test_cache_mode_decides_whether_a_job_may_save(node, request, through):
    if through == "run":
        log = node("run", WORKFLOW, cwd=node.repository(MODES)).out
    else:
        gitea = request.getfixturevalue("gitea")
        node.register(gitea)
        node.serve()
        repository = gitea.repository(MODES)
        jobs = ["reads", "writes", "calls"]
        assert [repository.result(job) for job in jobs] == ["success"] * 3
        log = "".join(str(repository.log(job)) for job in jobs)
    for line in ["reads read false", "writes write-only true", "inner none false"]:
        assert line in log


def test_a_mistyped_cache_mode_on_gitea_allows_nothing(node, gitea):
    node.register(gitea)
    node.serve()
    repository = gitea.repository({**MODES, WORKFLOW: MODES[WORKFLOW].replace(
        "cache-mode: read", '"cache-mode": readonly').replace("cache-mode:", '"cache-mode":')})
    assert repository.result("reads") == "success"
    assert "reads none false" in repository.log("reads")
