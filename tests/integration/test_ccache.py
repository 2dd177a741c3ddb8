"""CMake builds use the node's ccache although the workflow never names it."""

import pytest

from fixtures.job import Journal, run_job
from fixtures.runner import WORKFLOW

PROJECT = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        set(CMAKE_C_COMPILER_FORCED ON)
        project(small C)
        add_library(small a.c b.c)
        """,
    "a.c": "int a(void) { return 1; }\n",
    "b.c": "int b(void) { return 2; }\n",
}
BUILD = """
    - uses: actions/checkout@v4
    - run: cmake -B build -DCMAKE_BUILD_TYPE=Debug && cmake --build build
    """


def build_again(runner, *arguments):
    runner("run", WORKFLOW, *arguments, cwd=runner.folder / "project1")
    return Journal(runner).lines[-1]


@pytest.mark.parametrize("isolation", ["auto", "none"])
def test_a_second_job_hits_but_other_code_does_not_share_the_cache(runner, request, isolation):
    if isolation == "auto":
        request.getfixturevalue("root")
    runner.configure(sandbox={"isolation": isolation})
    cold = "ccache: 0 hits, 2 misses"
    assert run_job(runner, BUILD, files=PROJECT).lines[-1] == cold
    assert build_again(runner) == "ccache: 2 hits, 0 misses"
    assert build_again(runner, "--event", "pull_request") == cold
    assert run_job(runner, BUILD, files=PROJECT).lines[-1] == cold


def test_a_workflows_own_settings_win(runner):
    job = run_job(runner, """
        - run: |
            ccache --max-size 1G >/dev/null
            echo "> $(ccache --get-config max_size) $CMAKE_CXX_COMPILER_LAUNCHER"
            echo "> $(CCACHE_DIR=/own ccache --get-config cache_dir)"
        """, keys="env: {CMAKE_CXX_COMPILER_LAUNCHER: sccache}")
    assert job.said == ["1.0G sccache", "/own"]


def test_a_setting_turns_it_off(runner):
    runner.configure(ccache={"enabled": False})
    job = run_job(runner, BUILD, files=PROJECT)
    assert not [line for line in job.lines if "ccache" in line]
