"""The daemon is killed again and again while a stream of jobs goes through it."""

import itertools
import os
import random
import re

from fixtures.support import wait_until
from fixtures.survival import kill_repeatedly, numbered, wait_for_no_leaks
from fixtures.survival_workflows import CALLED, called_with, job_of, workflow_with

SEED = int(os.environ.get("GPU_RUNNER_TEST_SEED", "9"))
LINES = list(range(1, 301))


class Stream:
    """Keeps jobs queued on the forge: plain ones of several sizes, and calls of two jobs."""

    def __init__(self, gitea, ledger):
        self._gitea, self._ledger, self._chance = gitea, ledger, random.Random(SEED)
        self.repositories = []

    def top_up(self):
        newest = self.repositories[-1].jobs().values() if self.repositories else None
        if newest is not None and (not newest or any(job["status"] == "queued" for job in newest)):
            return
        name = f"r{len(self.repositories)}"
        plain = {f"{name}j{n}": self._job(f"{name}j{n}") for n in range(7)}
        self.repositories.append(self._gitea.repository({
            **called_with(a=self._job(f"{name}call.a"), b=self._job(f"{name}call.b")),
            **workflow_with(**plain, **{f"{name}call": {"uses": f"./{CALLED}"}})}))

    def _job(self, name):
        pauses = [round(self._chance.uniform(0, 1), 2) for _ in range(2)]
        script = self._ledger.script(name, 100, pauses[0], 100, pauses[1], 100)
        return job_of(script, self._chance.choice(["cpu", "gpu-1", "gpu-2", "gpu-4"]))


def test_fifty_kills_run_no_job_twice_and_lose_none_that_was_stored(daemon, gitea, ledger):
    stream = Stream(gitea, ledger)
    kills = itertools.count()

    # On a slow machine, a daemon that is always killed at once would get nothing done.
    def keep_jobs_coming():
        wanted = next(kills) // 2
        wait_until(lambda: stream.top_up() or len(ledger.began()) >= wanted, "further jobs")

    kill_repeatedly(daemon, 50, SEED, longest_life=0.6, before_each=keep_jobs_coming)

    def is_all_taken():
        jobs = [repository.jobs().values() for repository in stream.repositories]
        return all(each and all(job["status"] != "queued" for job in each) for each in jobs)

    wait_until(is_all_taken, "the forge's queue to empty")
    # No fetch is under way once the daemon has left, so all that it will ever have is stored.
    daemon.leave()
    daemon.serve()
    wait_for_no_leaks(daemon)

    expected, lost = {}, 0
    for repository in stream.repositories:
        for name, job in repository.jobs().items():
            if job["status"] != "completed":
                lost += 1
                continue
            inner = [f"{name}.a", f"{name}.b"] if name.endswith("call") else [name]
            expected.update(dict.fromkeys(inner, 1))
            log = repository.log(name)
            assert job["conclusion"] == "success", "\n".join(log)
            assert numbered(log) == LINES * len(inner), name
            assert log.count("Result: success") == 1
    assert ledger.began() == ledger.ended() == expected

    # Gitea hands a task out once, so a kill in the middle of a fetch loses it before it is stored.
    log = daemon.log()
    stored = set(re.findall(r"(?:took|going on with) task (\d+)", log))
    assert len(stored) == 8 * len(stream.repositories) - lost
    print(f"{len(stored)} tasks, {log.count('is adopted')} adoptions, {lost} lost in a fetch")
    assert log.count("is adopted") >= 10
    assert gitea.repository(workflow_with(job=job_of("true", "gpu-8"))).result("job") == "success"
