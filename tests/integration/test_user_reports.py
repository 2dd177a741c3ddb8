"""Workflows that check themselves, each for a way in which a runner can change a result."""

import shutil
import subprocess

import pytest

from fixtures.runner import EIGHT_GPUS, WORKFLOW
from fixtures.support import DATA, git, write_files

REPORTS = sorted(path.parent.name for path in DATA.glob("user-reports/*/workflow.yml"))


@pytest.mark.parametrize("name", REPORTS or ["absent"])
def test_it_passes_with_no_settings(root, runner, data, name):
    report = data / "user-reports" / name
    workflow = (report / "workflow.yml").read_bytes()
    if b"nvcc" in workflow and not shutil.which("nvcc", path="/usr/local/cuda/bin"):
        pytest.skip("nvcc is not installed")
    folder = runner.folder / "project"
    folder.mkdir()
    git(folder, "init", "-q", "-b", "main")
    if (report / "setup.sh").exists():
        identity = {f"GIT_{role}_{part}": "test" for role in ("AUTHOR", "COMMITTER")
                    for part in ("NAME", "EMAIL")}
        subprocess.run(["bash", "-e", report / "setup.sh"], cwd=folder, check=True,
                       env={**runner.env, **identity})
    write_files(folder, {WORKFLOW: workflow})
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Add the workflow")
    runner.machine = EIGHT_GPUS
    jobs = runner("run", "--json", WORKFLOW, cwd=folder).json["jobs"]
    assert {job["result"] for job in jobs} == {"success"}
