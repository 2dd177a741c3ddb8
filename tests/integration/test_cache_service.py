"""The rules of the cache and artifact service: lookups, scopes, access and bad input."""

import http.client
import os
import pathlib
import signal
import subprocess
import urllib.parse

import pytest

from fixtures.cache_job import FILES, V1, entries, open_job, service_process

MIB = 1 << 20


@pytest.fixture
def project(runner):
    return runner.repository(FILES)


@pytest.fixture
def job(runner, project):
    with open_job(runner, project) as opened:
        yield opened


def spoil(file, offset):
    with open(file, "r+b") as stream:
        stream.seek(offset, os.SEEK_SET if offset >= 0 else os.SEEK_END)
        byte = stream.read(1)
        stream.seek(-1, os.SEEK_CUR)
        stream.write(bytes([byte[0] ^ 0x40]))


def test_a_lookup_prefers_the_exact_key_then_the_newest(runner, job):
    long = "l" * 400
    for key in ["a-1", "a-10", "a-2", "a-0", "b-1", long + "-x", long + "-y"]:
        job.save(key, key.encode())
    job.save("a-3", b"other paths", version="w")

    for keys, wanted in [(["a-1"], "a-1"), (["a-"], "a-0"), (["c", "b", "a-1"], "b-1"),
                         ([long + "-x"], long + "-x"), ([long], long + "-y")]:
        assert job.look_up(*keys)["cacheKey"] == wanted
        assert job.restore(*keys) == wanted.encode()
    assert not job.look_up("a-3", "A-1", long + "-z")
    assert job.call("POST", f"{V1}/caches", {"key": "a-1", "version": "v"})[0] == 409

    for file in entries(runner):
        os.utime(file, (1, 1))
    hit = job.look_up("b-1")
    (used,) = [file for file in entries(runner) if file.stat().st_mtime > 1]
    used.unlink()
    assert job.call("GET", hit["archiveLocation"]) == (200, b"b-1")
    assert not job.look_up("b-1")


def test_a_job_writes_its_own_scope_and_reads_its_base_and_the_default_branch(runner, project):
    pull = {"number": 7, "pull_request": {"number": 7, "base": {"ref": "dev"},
                                          "head": {"ref": "main"}}}
    # The least trusted go first and again last, so that each could see what all others wrote.
    cases = [
        ("pull", [], "pull_request", pull, {"dev", "main"}),
        ("target", [], "pull_request_target", pull, {"dev", "main"}),
        ("comment", [], "issue_comment", {"issue": {"number": 7, "pull_request": {}}}, {"main"}),
        ("dirty", ["--dirty"], "push", None, {"main"}),
        ("tag", [], "push", {"ref": "refs/tags/main"}, {"main"}),
        ("dev", [], "push", {"ref": "refs/heads/dev"}, {"main"}),
        ("main", [], "push", None, set())]
    names = [case[0] for case in cases]
    for name, arguments, event, payload, _ in cases:
        with open_job(runner, project, *arguments, event=event, payload=payload) as job:
            job.save(name, b".")
            job.save("common", name.encode())
    for name, arguments, event, payload, others in cases:
        with open_job(runner, project, *arguments, event=event, payload=payload) as job:
            assert {key for key in names if job.look_up(key)} == {name, *others}
            assert job.restore("common") == name.encode()


def test_a_token_or_url_opens_one_job_s_service_and_one_repository(runner, job):
    job.save("key", b"secret")
    url = job.look_up("key")["archiveLocation"]
    with open_job(runner, runner.repository(FILES)) as other:
        assert not other.look_up("key")
        for path in [f"{V1}/cache?keys=key&version=v", "/_apis/pipelines/workflows/1/artifacts"]:
            assert job.call("GET", path, token=other.token)[0] == 401
            assert job.call("GET", job.address + path)[0] == 401
            assert job.call("GET", path)[0] == 200
        assert other.call("GET", url.replace(job.address, other.address))[0] == 401
    assert job.call("GET", url.partition("?")[0])[0] == 401
    assert job.call("PUT", url, b"changed")[0] == 403
    assert job.call("GET", url) == (200, b"secret")


def test_the_service_runs_as_the_store_s_user(root, job):
    job.look_up("key")
    status = pathlib.Path(f"/proc/{service_process(job)}/status").read_text()
    assert "Uid:\t60710\t60710\t60710" in status and "CapEff:\t0000000000000000" in status


def test_parts_and_blocks_arrive_in_any_order_and_ranges_are_served(job):
    data = os.urandom(3 * MIB + 5)
    parts = [(offset, data[offset:offset + MIB]) for offset in range(0, len(data), MIB)]
    upload = job.reserve("parts")
    for offset, part in reversed(parts):
        assert job.patch(upload, offset, part)[0] == 204
    assert not job.look_up("parts")
    assert job.call("POST", upload, {"size": len(data)})[0] == 204
    assert job.restore("parts") == data

    url = job.twirp("CreateCacheEntry", key="blocks", version="v")[1]["signed_upload_url"]
    for offset, part in [*reversed(parts), parts[1]]:
        assert job.call("PUT", f"{url}&comp=block&blockid=..%2F{offset}%3D", part) == (201, b"")
    order = "".join(f"<Latest>../{offset}=</Latest>" for offset, _ in parts)
    assert job.call("PUT", f"{url}&comp=blocklist", "<Latest>absent</Latest>")[0] == 400
    for _ in range(2):
        assert job.call("PUT", f"{url}&comp=blocklist", f"<BlockList>{order}</BlockList>")[0] == 201
    assert job.twirp("FinalizeCacheEntryUpload", key="blocks", version="v",
                     sizeBytes=str(len(data)))[1]["ok"]
    assert job.call("PUT", url, b"too late")[0] == 403

    url = job.twirp("GetCacheEntryDownloadURL", key="blocks", version="v")[1]["signed_download_url"]
    assert job.call("GET", url) == (200, data)
    across = {"x-ms-range": f"bytes={MIB - 2}-{MIB + 2}"}
    assert job.call("GET", url, headers=across) == (206, data[MIB - 2:MIB + 3])
    assert job.call("GET", url, headers={"Range": "bytes=-9"}) == (206, data[-9:])
    assert job.call("GET", url, headers={"Range": f"bytes={len(data)}-"})[0] == 416


def test_bad_requests_are_refused_and_no_name_leaves_its_folder(runner, job):
    upload = job.reserve("gap")
    job.patch(upload, 4, b"late")
    for extent in ["", "bytes 0-1/*", "bytes 0-9/*", "bytes 9-1/*", f"bytes {2**62}-{2**62 + 3}/*"]:
        assert job.call("PATCH", upload, b"four", {"Content-Range": extent})[0] == 400
    assert job.call("POST", upload, {"size": 8})[0] == 400
    for body in [b"{", b"[]", {"key": "", "version": "v"}, {"key": "k" * 2000, "version": "v"}]:
        status, reply = job.call("POST", f"{V1}/caches", body)
        assert status == 400 and reply["message"]
    assert job.call("GET", "/elsewhere")[0] == 404

    for name in ["../escape", "/escape", "..", ".records", "a\r\nb", "a\0b"]:
        assert job.twirp("CreateArtifact", name=name)[0] == 400
    for item in ["../escape", "/escape", "a/../../escape", "a//escape", ".records/x", "a/b\0", "a"]:
        target = "/_apis/pipelines/files?" + urllib.parse.urlencode({"itemPath": item})
        assert job.call("PUT", target, b".", {"Content-Range": "bytes 0-0/1"})[0] == 400
    assert job.call("GET", "/_apis/pipelines/file?itemPath=../../format")[0] == 400
    assert not entries(runner) and not list(runner.state.glob("artifacts/*/*"))

    job.save("../../escape/\0", b"data", version="../..")
    assert job.restore("../", version="../..") == b"data"
    assert [file.is_file() for file in entries(runner)] == [True]


def test_a_damaged_entry_is_dropped_and_can_be_saved_again(runner, project):
    with open_job(runner, project) as job:
        for damage in [lambda file: spoil(file, 3), lambda file: spoil(file, -60),
                       lambda file: spoil(file, -40), lambda file: os.truncate(file, 500)]:
            job.save("small", bytes(1000))
            damage(*entries(runner))
            assert not job.look_up("small") and not entries(runner)

        # Beyond what a lookup checks, the download stops short of the damage.
        job.save("large", bytes(34 * MIB))
        spoil(*entries(runner), 33 * MIB)
        with pytest.raises(http.client.IncompleteRead) as cut:
            job.restore("large")
        assert not cut.value.partial.strip(b"\0") and not entries(runner)
    assert "was damaged and has been dropped" in job.output


def test_a_kill_in_mid_upload_leaves_nothing(runner, project):
    with open_job(runner, project) as job:
        job.patch(job.reserve("key"), 0, b"half")
        job.call("PUT", job.twirp("CreateArtifact", name="half")[1]["signed_upload_url"], b"half")
        os.kill(service_process(job), signal.SIGKILL)
    assert not entries(runner) and not list(runner.state.glob("artifacts/*/*"))


def test_a_full_disk_is_named_and_the_room_given_back(root, runner, job):
    disk = runner.state / "actions-cache"
    disk.mkdir(mode=0o700)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m,mode=700", "tmpfs", disk], check=True)
    try:
        upload = job.reserve("large")
        status, reply = job.patch(upload, 0, bytes(2 * MIB))
        assert status == 507 and "disk is full" in reply["message"]
        job.save("small", b"fits")
        assert job.call("POST", upload, {"size": 2 * MIB})[0] == 507
        assert not job.look_up("large") and len(entries(runner)) == 1
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_the_setting_can_leave_caches_to_the_forge(runner, project):
    runner.configure(cache={"location": "forge"})
    with open_job(runner, project) as job:
        assert "ACTIONS_CACHE_URL" not in job.env
        assert job.twirp("CreateCacheEntry", key="key", version="v")[0] == 404
