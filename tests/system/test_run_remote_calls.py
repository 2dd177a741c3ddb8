"""`run` with a reusable workflow that lies on a server."""

import socket

from fixtures.runner import WORKFLOW
from fixtures.support import PATIENCE

OUTER = """
    on:
      workflow_call:
        outputs: {where: {value: "${{ jobs.inner.outputs.where }}"}}
    jobs:
      inner: {uses: ./.github/workflows/inner.yml}
    """
INNER = """
    on:
      workflow_call:
        outputs: {where: {value: "${{ jobs.a.outputs.where }}"}}
    jobs:
      a:
        runs-on: cpu
        outputs:
          where: ${{ job.workflow_repository }} ${{ job.workflow_sha }} ${{ job.workflow_ref }}
        steps: [run: "true"]
    """


def test_a_remote_workflow_calls_files_of_its_own_commit(runner, gitea):
    library = gitea.repository(private=False)
    commit = library.commit({".github/workflows/outer.yml": OUTER,
                             ".github/workflows/inner.yml": INNER})
    library.tag("v1")
    library.commit({".github/workflows/inner.yml": "broken"})
    runner.configure(actions={"url": gitea.url})
    name = library.full_name

    output = runner.run(f"""
        on: push
        jobs:
          call:
            uses: {name}/.github/workflows/outer.yml@v1
        """, env={"SSL_CERT_FILE": str(gitea.ca_file)})

    assert output.job("call")["outputs"] == {
        "where": f"{name} {commit} {name}/.github/workflows/inner.yml@v1"}


def test_root_does_not_fetch_a_called_workflow_itself(root, runner):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE)
        port = server.getsockname()[1]
        runner.configure(actions={"url": f"http://127.0.0.1:{port}"}, sandbox={"first_uid": 61200})
        folder = runner.repository({WORKFLOW: "on: push\njobs: {a: {uses: a/b/.github/workflows/"
                                              "c.yml@v1}}"})
        runner.start("run", WORKFLOW, cwd=folder)
        with server.accept()[0]:
            sockets = [line.split() for line in open("/proc/net/tcp")]
            assert [each[7] for each in sockets if each[2].endswith(f":{port:04X}")] == ["61200"]
