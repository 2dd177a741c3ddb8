"""The real cache and artifact libraries against the service of `run`."""

import pathlib
import zipfile

import pytest

from fixtures.clients import (ACTION, ARTIFACT_LIBRARIES, chain, digest, download, make_files,
                              provide_clients, said_by_all, upload, use)

# On any other server the libraries keep to the first protocol.
AS_ON_GITHUB = "process.env.GITHUB_SERVER_URL = 'https://github.com';"


@pytest.fixture
def runner(make_runner):
    return provide_clients(make_runner())


@pytest.mark.parametrize("saver, restorer, protocol", [
    ("cache3", "cache6", "v1"), ("cache6", "cache3", "v1"),
    ("cache4", "cache6", "v2"), ("cache6", "cache4", "v2")])
def test_a_cache_comes_back_byte_for_byte_in_a_later_job(runner, saver, restorer, protocol):
    # Each protocol is left no way to fall back on the other.
    start = {"v1": "delete process.env.ACTIONS_RESULTS_URL;",
             "v2": AS_ON_GITHUB + "delete process.env.ACTIONS_CACHE_URL;"}[protocol]
    save = start + """
        say(await lib.restoreCache(['data'], 'deps-1'));
        say(await lib.saveCache(['data'], 'deps-1', {uploadChunkSize: 1 << 20}) > 0);
        say(await lib.saveCache(['data'], 'deps-1'));"""
    restore = start + "say(await lib.restoreCache(['data'], 'deps-2', ['other-', 'deps-']))"
    runner.run(chain(save=[make_files("3M"), digest("data"), use(saver, save)],
                     restore=[use(restorer, restore), digest("data")]), files=ACTION)

    before, *answers, after = said_by_all(runner)
    assert answers == ["undefined", "true", "-1", "deps-1"]
    assert after == before
    assert runner("history", "--json").json["caches"]["actions"] == {"hits": 1, "misses": 1}


@pytest.mark.parametrize("library", ARTIFACT_LIBRARIES)
def test_an_artifact_reaches_a_later_job_and_a_folder(runner, library):
    # More than one block of 8 MiB.
    done = runner.run(chain(make=[make_files("9M"), digest("data"), upload(library, "my build")],
                            take=[download(library, "my build", "got"), digest("got")]),
                      files=ACTION)

    before, after = said_by_all(runner)
    assert after == before
    folder = pathlib.Path(done.json["artifacts"])
    assert folder.parent == runner.state / "artifacts" and f"are in {folder}" in done.err
    top = folder / "my build" if library == "artifact1" else zipfile.Path(folder / "my build.zip")
    (text,) = (top / "sub dir").iterdir()
    assert text.read_text().split() == [str(number + 1) for number in range(50000)]


def test_artifacts_are_unique_can_be_replaced_or_unzipped_and_are_copied_out(runner):
    script = """
        const client = new lib.DefaultArtifactClient();
        const put = (name, file, options) => client.uploadArtifact(name, [file], '.', options);
        await put('log', 'one.txt');
        await put('log', 'two.txt').catch(error => say(/already exists/.test(error.message)));
        await client.deleteArtifact('log');
        await put('log', 'two.txt');
        const {id} = await put('ignored', 'one.txt', {skipArchive: true});
        await client.downloadArtifact(id, {path: 'got'});
        say((await client.listArtifacts()).artifacts.map(each => each.name).join());
        say(new URL(process.env.GITHUB_SERVER_URL).hostname.toUpperCase());"""
    out = runner.folder / "out"
    out.mkdir()
    (out / "mine").write_text("kept")
    done = runner.run(chain(job=[use("artifact6", script), {"run": 'echo "> $(cat got/one.txt)"'}]),
                      "--artifacts", out, files={**ACTION, "one.txt": "1", "two.txt": "2"})

    # Only the artifact client is told that the server is GitHub.
    assert said_by_all(runner) == ["true", "log,one.txt", "127.0.0.1", "1"]
    assert done.json["artifacts"] == str(out)
    assert sorted(path.name for path in out.iterdir()) == ["log.zip", "mine", "one.txt"]
    assert zipfile.ZipFile(out / "log.zip").namelist() == ["two.txt"]


def test_a_proxy_is_not_asked_for_the_service(runner):
    runner.run(chain(job=[make_files("1K"), upload("artifact2", "build")]), files=ACTION,
               env={name: "http://127.0.0.1:9" for name in ("http_proxy", "https_proxy")})
    assert len(list(runner.state.glob("artifacts/*/build.zip"))) == 1


def test_a_run_that_asks_for_nothing_stores_nothing(runner):
    done = runner.run(chain(job=[{"run": "true"}]))
    assert "artifacts" not in done.json
    assert not [*runner.state.glob("artifacts/*"), *runner.state.glob("actions-cache")]
