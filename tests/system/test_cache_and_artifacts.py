"""The real cache and artifact libraries in jobs from a real Gitea."""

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
