"""The built-in checkout runs outside a job's container, but with the git settings made inside."""

from fixtures.engine import BUSYBOX, on_engines
from fixtures.job import run_job


@on_engines("docker26")
def test_the_containers_git_settings_apply(runner, engine):
    job = run_job(runner, r"""
        - run: printf '[core]\nautocrlf = true\n' >> ~/.gitconfig
        - uses: actions/checkout@v4
        - run: echo "> $(tr '\r' R < a.txt)"
        """, keys=f"container: {BUSYBOX}", files={"a.txt": "content\n"})
    assert job.said == ["contentR"]
