"""actions/checkout in `run`, where the repository is a folder on this machine."""

import pytest

from fixtures.job import Journal, workflow_of
from fixtures.runner import WORKFLOW
from fixtures.support import git, write_files


def workflow(inputs="", script="true"):
    return f"""
        on: push
        jobs:
          build:
            runs-on: cpu
            outputs:
              ref: ${{{{ steps.checkout.outputs.ref }}}}
              commit: ${{{{ steps.checkout.outputs.commit }}}}
              seen: ${{{{ steps.look.outputs.seen }}}}
            steps:
              - uses: actions/checkout@v4
                id: checkout
                with: {{{inputs}}}
              - id: look
                run: |
                  seen=$(set -e; {script})
                  echo seen=$seen >> "$GITHUB_OUTPUT"
        """


def outputs(runner, folder, *arguments):
    return runner("run", "--json", WORKFLOW, *arguments, cwd=folder).job("build")["outputs"]


def test_builds_the_commit_unless_asked_for_the_working_tree(runner):
    script = "cat *.txt; git status --porcelain"
    folder = runner.repository({WORKFLOW: workflow(script=script), "a.txt": "committed\n",
                                ".gitignore": "ignored.txt\n"})
    head = git(folder, "rev-parse", "HEAD")
    write_files(folder, {"a.txt": "edited\n", "b.txt": "untracked\n", "ignored.txt": "ignored\n"})
    assert outputs(runner, folder) == {"ref": "refs/heads/main", "commit": head,
                                       "seen": "committed"}
    dirty = outputs(runner, folder, "--dirty")
    assert dirty["seen"] == "edited untracked"
    assert dirty["commit"] not in git(folder, "cat-file", "--batch-all-objects", "--batch-check")


def test_git_can_fetch_the_rest_of_the_history(runner):
    script = "git rev-list --count HEAD; git fetch -q --unshallow --tags; git describe --abbrev=0"
    folder = runner.repository({WORKFLOW: workflow(script=script)})
    git(folder, "tag", "-a", "-m", "Release", "v1")
    git(folder, "commit", "--allow-empty", "-m", "Later")
    assert outputs(runner, folder)["seen"] == "1 v1"


def test_a_later_run_sees_new_commits_of_a_detached_worktree(runner):
    folder = runner.repository({WORKFLOW: workflow("path: code", "git -C code log --format=%s")})
    tree = runner.folder / "tree"
    git(folder, "worktree", "add", "--detach", tree)
    assert outputs(runner, tree)["seen"] == "Start"
    git(tree, "commit", "--allow-empty", "-m", "Detached")
    assert outputs(runner, tree)["seen"] == "Detached"


def test_a_bad_input_fails_the_step_and_says_why(runner):
    for inputs, message in [("ref: nothing", "no branch or tag 'nothing'"),
                            ("path: ../beside", "not inside the workspace")]:
        done = runner.run(workflow(inputs), status=1)
        assert done.job("build")["result"] == "failure"
        assert message in done.err


@pytest.mark.parametrize("script, borrows", [("make build", True), ("docker build .", False)])
def test_git_works_without_the_mirror_in_a_job_that_builds_an_image(runner, script, borrows):
    library = runner.repository({"library.txt": "library\n"})
    folder = runner.repository({WORKFLOW: workflow_of(f"""
        - uses: actions/checkout@v4
          with: {{submodules: true, fetch-depth: 0}}
        - run: |
            cp -a . ~/image; cd ~/image; find . -name alternates -delete
            if git fsck && git -C sub fsck; then echo "> $(git describe --abbrev=0)"; fi
        - {{if: false, run: {script}}}
        """)})
    git(folder, "tag", "-am", "Release", "v1")
    git(folder, "-c", "protocol.file.allow=always", "submodule", "add", library, "sub")
    git(folder, "commit", "-qm", "Library")
    runner("run", WORKFLOW, cwd=folder)
    assert Journal(runner).said == ([] if borrows else ["v1"])
