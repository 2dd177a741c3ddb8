"""Archives of actions that the operator provides in place of a download."""

import os
import shutil

import pytest

from fixtures.job import run_job
from fixtures.support import write_files

MANIFEST = "runs: {using: composite, steps: [{shell: sh, run: 'echo \"> %s\"'}]}"


@pytest.mark.parametrize("damaged, source", [(False, "archive"), (True, "server")])
def test_a_sound_archive_replaces_the_download(runner, gitea, scratch, damaged, source):
    runner.configure(actions={"url": gitea.url})
    action = gitea.repository(private=False)
    commit = action.commit({"action.yml": MANIFEST % "server"})
    write_files(scratch / "top", {"action.yml": MANIFEST % "archive"})
    name = scratch / "archives" / action.full_name.replace("/", "_") / commit
    archive = shutil.make_archive(str(name), "gztar", scratch, "top")
    if damaged:
        os.truncate(archive, 30)

    job = run_job(runner, f"- uses: {action.full_name}@main", env={
        "ACTIONS_RUNNER_ACTION_ARCHIVE_CACHE": str(scratch / "archives"),
        "SSL_CERT_FILE": shutil.copy(gitea.ca_file, scratch)})

    assert job.said == [source]
