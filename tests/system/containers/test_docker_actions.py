"""Actions that are an image or a Dockerfile."""

import signal

from fixtures.engine import BUSYBOX, on_all_engines
from fixtures.images import busybox
from fixtures.job import Journal, run_job, start_job, wait_for_line
from fixtures.support import PATIENCE

GREETER = {
    "greet/action.yml": """
        inputs:
          who-to-greet: {default: nobody}
        runs:
          using: docker
          image: Dockerfile
          args: ["${{ inputs.who-to-greet }}", ""]
          env: {FROM_MANIFEST: manifest, BOTH: manifest}
          post-entrypoint: /files/post.sh
        """,
    "greet/Dockerfile": f"""
        FROM {BUSYBOX}
        COPY . /files
        RUN echo built >/built
        USER app
        ENTRYPOINT ["/files/main.sh"]
        """,
    "greet/.dockerignore": "**/*.log\n",
    "greet/noise.log": "",
    "greet/main.sh": """
        #!/bin/sh -e
        echo "> $# $1, $FROM_MANIFEST, $BOTH, $(cat /built)," $(ls /files)
        echo "> $PWD $HOME ${GITHUB_OUTPUT%/*}"
        echo "greeting=hello $1" >>"$GITHUB_OUTPUT"
        echo "kept=state" >>"$GITHUB_STATE"
        echo written >by-action
        """,
    "greet/post.sh": '#!/bin/sh\necho "> post $STATE_kept"',
}


@on_all_engines
def test_a_dockerfile_action_runs_with_inputs_outputs_and_a_post_step(runner, engine):
    job = run_job(runner, """
        - uses: actions/checkout@v4
        - {id: greet, uses: ./greet, with: {who-to-greet: you two}, env: {BOTH: step}}
        - run: echo "> ${{ steps.greet.outputs.greeting }}, $(cat by-action)" && rm by-action
        """, files=GREETER)
    assert job.said == ["2 you two, manifest, step, built, Dockerfile action.yml main.sh post.sh",
                        "/github/workspace /github/home /github/file_commands",
                        "hello you two, written", "post state"]
    assert engine.leftovers() == []


def test_an_image_action_is_pulled_first_and_has_the_gpus(runner, engine, registry, gpu_nodes):
    (address,) = gpu_nodes.amd(1)
    image = registry.push("actions/tool:1", busybox())
    job = run_job(runner, f"""
        - uses: docker://{image}
          with:
            entrypoint: sh
            args: -c "true <{gpu_nodes.nodes[address]} && echo '> opened'; exit 3"
        """, label="gpu", status=1)
    assert job.steps[1] == (f"Pull {image}", "success")
    assert job.said == ["opened"]
    assert job.annotations("error") == ["Docker action failed with exit code 3."]


def test_a_failing_build_says_why(runner, engine):
    files = {"a/Dockerfile": f"FROM {BUSYBOX}\nRUN echo no $((6 * 7)) >&2; exit 5\n"}
    job = run_job(runner, "- uses: actions/checkout@v4\n- uses: ./a", files=files, status=1)
    assert "Cannot build" in job.annotations("error")[0]
    assert any("no 42" in line for line in job.lines)


def test_a_cancel_ends_an_action_that_ignores_it(runner, engine):
    process = start_job(runner, f"""
        - uses: docker://{BUSYBOX}
          with: {{args: 'sh -c "trap : INT TERM; echo \\"> waiting\\"; sleep 1000"'}}
        """)
    wait_for_line(runner, "> waiting")
    process.send_signal(signal.SIGINT)
    process.wait(PATIENCE)
    assert Journal(runner).ending["result"] == "cancelled"
    assert engine.leftovers() == []
