"""A second build of a CMake project whose workflow never names ccache.

The project has 200 sources in ten libraries. Between the builds lies a commit that changes two of
them, and the second build gets another GPU, because a job beside it holds the first one.
"""

import re

from fixtures.job import Journal, start_job, workflow_of
from fixtures.runner import EIGHT_GPUS, WORKFLOW
from fixtures.support import git, write_files

BUILD = """
    - uses: actions/checkout@v4
    - run: echo "> $GPU_RUNNER_GPUS"; cmake -B build -G Ninja -DCMAKE_BUILD_TYPE=RelWithDebInfo
    - run: cmake --build build
    """


def source(number, value):
    return f'#include "common.hpp"\nint f{number}() {{ return twice({value}); }}\n'


def test_hits_of_a_second_build(bench, runner, rendezvous):
    files = {f"part{n % 10}/f{n}.cpp": source(n, n) for n in range(200)}
    files["include/common.hpp"] = "#include <cstdlib>\ninline int twice(int x) { return 2 * x; }\n"
    files["CMakeLists.txt"] = """
        cmake_minimum_required(VERSION 3.20)
        project(sample CXX)
        include_directories(include)
        foreach(part RANGE 9)
          file(GLOB sources part${part}/*.cpp)
          add_library(part${part} ${sources})
        endforeach()
        """
    runner.machine = EIGHT_GPUS
    project = runner.repository({WORKFLOW: workflow_of(BUILD, label="gpu"), **files})
    runner("run", WORKFLOW, cwd=project)
    first = Journal(runner)

    write_files(project, {f"part{n}/f{n}.cpp": source(n, -1) for n in range(2)})
    git(project, "commit", "-qam", "Change two sources")
    start_job(runner, f"- run: |\n    {rendezvous.gate('held')}", label="gpu")
    rendezvous.wait_for("held")
    runner("run", WORKFLOW, cwd=project)
    second = Journal(runner)
    assert second.said != first.said

    hits, misses = map(int, re.search(r"ccache: (\d+) hits, (\d+) misses", second.text).groups())
    bench.hold("Share of ccache hits in a second build", hits / (hits + misses),
               f"{hits} hits, {misses} misses", at_least=0.95)
