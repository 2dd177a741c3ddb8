"""A toolkit of the node that a job mounts into a container."""

import hashlib
import pathlib
import shutil

from fixtures.host import need_owner_mapping
from fixtures.job import run_job


def test_a_container_gets_the_real_compiler_and_not_its_cover(runner, engine, scratch):
    need_owner_mapping(scratch)
    tools = scratch / "tools"
    tools.mkdir()
    shutil.copy("/usr/bin/gcc", tools)
    runner.configure(sandbox={"expose": [tools]}, job={"path": f"/usr/bin:/usr/local/bin:{tools}"})
    job = run_job(runner, f"""
        - run: |
            echo ">" $(sha256sum <{tools}/gcc)
            echo ">" $(docker run --rm -v {tools}:/tools $BB sh -c 'sha256sum </tools/gcc')
        """)
    real = hashlib.sha256(pathlib.Path("/usr/bin/gcc").read_bytes()).hexdigest() + " -"
    assert [said == real for said in job.said] == [False, True]
