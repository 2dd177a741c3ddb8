"""The lint that keeps folders from including each other."""

import subprocess
import sys

import pytest

from fixtures.support import ROOT, write_files


@pytest.mark.parametrize("includes, has_cycle", [
    ({"agent/a/x.cpp": "agent/b/y", "agent/b/y.cpp": "support/z"}, False),
    ({"agent/a/x.cpp": "agent/b/y", "agent/b/deep/y.hpp": "agent/a/other/x"}, True),
    ({"agent/a/x.cpp": "agent/b/y", "agent/b/y.cpp": "agent/c/z", "agent/c/z.cpp": "agent/a/x"},
     True),
    ({"agent/a/x.cpp": "agent/a/sub/y", "agent/a/sub/y.cpp": "agent/a/z"}, True),
    ({"support/x.cpp": "daemon/a/y", "daemon/b/y.cpp": "support/z"}, True),
])
def test_a_cycle_is_found_at_any_depth(scratch, includes, has_cycle):
    write_files(scratch, {file: f'#include "{header}.hpp"\n' for file, header in includes.items()})
    done = subprocess.run([sys.executable, ROOT / "scripts/include_cycles.py", scratch],
                          capture_output=True, text=True)
    assert (done.returncode, "include each other" in done.stdout) == (int(has_cycle), has_cycle)
