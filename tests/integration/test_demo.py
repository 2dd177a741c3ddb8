"""The demo, as a stranger runs it."""

import os
import re
import subprocess

from fixtures.runner import BINARY, clean_environment
from fixtures.support import PATIENCE, ROOT, in_sandbox, missing


def test_the_demo_shows_distinct_gpus_and_cache_hits(scratch):
    if os.geteuid() == 0 and not in_sandbox():
        missing("as root the demo makes cgroups: run ./dev test, or tests/sandbox.sh")
    temporary = scratch / "tmp"
    temporary.mkdir()
    environment = {**clean_environment(scratch), "TMPDIR": str(temporary),
                   "GPU_RUNNER_BINARY": str(BINARY)}
    done = subprocess.run([ROOT / "examples/demo/run.sh"], env=environment, cwd=scratch,
                          capture_output=True, text=True, timeout=3 * PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "simulated" in done.stdout.lower()

    first, second = done.stdout.split("\n3. ")[1].split("\n4. ")
    for run in first, second:
        held = [line.split(", ") for line in re.findall(r" on GPUs? (0000.*)", run)]
        assert sorted(map(len, held)) == [1, 2, 4]
        assert len({gpu for job in held for gpu in job}) == 7
        assert run.count("all-reduce: passed") == 3
    assert len(re.findall(r"ccache: 0 hits, [2-9] misses", first)) == 3
    assert len(re.findall(r"ccache: [2-9] hits, 0 misses", second)) == 3
    assert sorted(os.listdir(scratch)) == ["tmp"] and not os.listdir(temporary)
