"""What a job can reach when the runner is root, and that it runs without root too."""

import os
import pathlib
import shutil
import subprocess

import pytest

from fixtures.job import Journal, run_job, start_job, workflow_of
from fixtures.runner import BINARY, WORKFLOW
from fixtures.support import PATIENCE, wait_until

pytestmark = pytest.mark.usefixtures("root")
NOBODY = 65534


@pytest.fixture
def open_folder():
    """A folder that all may enter, in a place that the sandbox does not hide by itself."""
    folder = pathlib.Path(f"/run/open-{os.urandom(4).hex()}")
    folder.mkdir(mode=0o755)
    yield folder
    shutil.rmtree(folder)


def test_a_step_has_no_privilege_and_fixed_paths(runner):
    job = run_job(runner, """
        - run: |
            echo "> $(whoami) $HOME $PWD"
            echo ">" $(grep -E 'CapEff|CapBnd|NoNewPrivs' /proc/self/status | cut -f2)
            echo ">" $(ls /proc/self/fd)
            for file in /proc/1/environ /proc/$PPID/environ /proc/$PPID/fd/3 /etc/shadow; do
              if cat "$file" >/dev/null 2>&1; then echo "> read $file"; fi
            done
        """)
    assert job.said == ["runner /home/runner /home/runner/work/project1/project1",
                        f"{0:016} {0:016} 1", "0 1 2 3"]


def test_jobs_share_no_user_namespace_cgroup_or_file(runner, rendezvous):
    facts = "$(id -u) $(echo $(readlink /proc/self/ns/{mnt,pid,ipc})) $(grep ^0: /proc/self/cgroup)"
    steps = f"""
        - run: |
            mine=$(mktemp -u XXXXXXXX); touch {{/tmp,/var/tmp,/dev/shm,~}}/mark-$mine
            sleep 601 &>/dev/null &
            {rendezvous.barrier("up", 2, facts)}
            marks=$(ls {{/tmp,/var/tmp,/dev/shm,~}}/mark-* | wc -l)
            {rendezvous.barrier("seen", 2, "$marks $(pgrep -cx sleep)")}
        """
    mounts = pathlib.Path("/proc/self/mounts").read_text()
    runner.run(workflow_of(steps, "strategy: {matrix: {leg: [1, 2]}}"))
    first, second = (note.split() for note in rendezvous.arrivals("up"))
    assert len(first) == 5 and all(a != b for a, b in zip(first, second))
    assert rendezvous.arrivals("seen") == ["4 1", "4 1"]
    cgroup = first[-1].removeprefix("0::/")
    assert not any((pathlib.Path(root) / cgroup).parent.exists()
                   for root in ("/sys/fs/cgroup", "/sys/fs/cgroup/unified"))
    assert pathlib.Path("/proc/self/mounts").read_text() == mounts


def test_the_state_folder_is_hidden_even_inside_an_exposed_one(runner, open_folder):
    runner.state = open_folder / "state"
    runner.state.mkdir(mode=0o755)
    (open_folder / "tool").write_text("exposed")
    open_folder.chmod(0o777)
    runner.configure(sandbox={"expose": [open_folder]})
    job = run_job(runner, f"""
        - run: |
            cd {open_folder}; echo "> $(cat tool) [$(ls -A state)]"
            touch new 2>/dev/null || echo "> read-only"
        """)
    assert job.said == ["exposed []", "read-only"]


def test_a_job_cannot_change_the_mirror(runner):
    job = run_job(runner, """
        - uses: actions/checkout@v4
        - run: |
            objects=$(cat .git/objects/info/alternates); test -d "$objects"
            touch "$objects/planted" 2>&1 | sed 's/.*: /> /'
        """)
    assert job.said == ["Read-only file system"]


def test_what_a_job_caches_belongs_to_no_job(runner):
    job = run_job(runner, '- run: cd "$RUNNER_TOOL_CACHE"; touch f; echo "> $(stat -c %U f) $UID"')
    owner, uid = job.said[0].split()
    (stored,) = runner.state.glob("caches/*/branch/tools/f")
    assert owner == "runner"
    assert stored.stat().st_uid not in (0, int(uid))


def test_clearing_up_follows_no_link_and_takes_any_tree(runner, open_folder):
    (open_folder / "kept").write_text("")
    run_job(runner, f"""
        - run: |
            ln -s {open_folder} link; mkdir -p locked/in; touch locked/in/f; chmod 0 locked/in locked
            python3 -c 'import os
            for _ in range(3000): os.mkdir("d"); os.chdir("d")'
        """)
    assert (open_folder / "kept").exists()
    assert not list(runner.state.glob("jobs/*/tree"))


def test_a_job_outlives_its_runner_and_is_cleared_up_later(runner, rendezvous):
    process = start_job(runner, f"- run: |\n    {rendezvous.gate('held')}; echo '> went on'")
    rendezvous.wait_for("held")
    process.kill()
    process.wait(PATIENCE)
    rendezvous.open("held")
    assert "went on" in runner("logs", "-f", "1").out
    assert Journal(runner).ending["result"] == "success"

    def cleared_by_another_run():
        run_job(runner, "- run: 'true'")
        return not (runner.state / "jobs/1/tree").exists()

    wait_until(cleared_by_another_run, "the first job's files to be removed")


def test_root_without_namespaces_is_told_its_choices(runner):
    folder = runner.repository({WORKFLOW: workflow_of("- run: 'true'")})
    done = subprocess.run(
        ["setpriv", "--bounding-set=-sys_admin", *runner.command_line("run", WORKFLOW)],
        cwd=folder, env=runner.env, capture_output=True, text=True)
    assert done.returncode == 1
    assert "sandbox.isolation" in done.stderr


def test_an_ordinary_user_runs_jobs_and_no_process_outlives_them(runner, rendezvous):
    folder = runner.repository({"file": "checked out", WORKFLOW: workflow_of(f"""
        - uses: actions/checkout@v4
        - run: |
            echo "> $UID $(cat file)"
            (env -i setsid {rendezvous.gate("orphan")} &>/dev/null &)
            {rendezvous.gate("step")}
        """)})
    program = shutil.copy(BINARY, runner.folder)
    subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", runner.folder], check=True)
    with subprocess.Popen([program, *runner.command_line("run", WORKFLOW)[1:]], cwd=folder,
                          env=runner.env, user=NOBODY, group=NOBODY, extra_groups=[]) as process:
        try:
            rendezvous.wait_for("orphan")
        finally:
            rendezvous.open("step")
    assert process.returncode == 0
    assert Journal(runner).said == [f"{NOBODY} checked out"]
    wait_until(lambda: rendezvous.waiting("orphan") == 0, "the orphan to be gone")
