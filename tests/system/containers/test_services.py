"""`services:`, with their names, ports and health checks."""

from fixtures.engine import BUSYBOX, on_all_engines
from fixtures.images import busybox, glibc
from fixtures.job import run_job, workflow_of

WEB = busybox().plus({"www/index.html": "served", "start": """
    #!/bin/sh
    echo "::error::starting with $MODE"
    sleep 0.5
    exec httpd -f -p 80 -h /www
    """}, Cmd=["/start"])
CHECK = '--health-cmd "wget -q -O- 127.0.0.1" --health-interval 200ms --health-retries 500'


def web_service(engine):
    return f"""
        services:
          web:
            image: {engine.load("localhost/web:1", WEB)}
            env: {{MODE: ease}}
            ports: [80]
            options: {CHECK}
          unused: {{image: "${{{{ vars.NONE }}}}"}}
        """


@on_all_engines
def test_a_container_job_reaches_its_service_by_name(runner, engine):
    job = run_job(runner, """
        - run: echo "> $(wget -q -O- web)"
        - uses: docker://localhost/busybox:1
          with: {args: 'sh -c "echo \\"> $(wget -q -O- web)\\""'}
        """, keys=web_service(engine) + f"container: {BUSYBOX}")
    assert job.said == ["served", "served"]
    assert "::error::starting with ease" in job.lines, "its output is shown, and is no command"
    assert engine.leftovers() == []


def test_other_jobs_reach_it_by_its_port(runner, engine):
    steps = '- run: echo "> $(busybox wget -q -O- 127.0.0.1:${{ job.services.web.ports[80] }})"'
    assert run_job(runner, steps, keys=web_service(engine)).said == ["served"]
    runner.configure(pool=[{"name": "cpu", "image": BUSYBOX}])
    assert run_job(runner, steps, keys=web_service(engine)).said == ["served"]


def test_jobs_at_once_publish_the_same_tcp_and_udp_ports(runner, engine, rendezvous):
    server = glibc("socat").plus({"start": """
        #!/bin/sh
        socat UDP-RECVFROM:8125,fork SYSTEM:'read -r _; echo $LEG' &
        exec socat TCP-LISTEN:5432,fork SYSTEM:'echo $LEG'
        """}, Cmd=["/start"])
    runner.run(workflow_of(f"""
        - run: |
            {rendezvous.barrier("up", 2)}
            until tcp=$(cat </dev/tcp/localhost/5432) && [ -n "$tcp" ]; do sleep 0.1; done
            until udp=$(echo | socat - UDP:127.0.0.1:8125) && [ -n "$udp" ]; do sleep 0.1; done
            {rendezvous.barrier("heard", 2, "${{ matrix.leg }} $tcp $udp")}
        """, f"""
        strategy: {{matrix: {{leg: [a, b]}}}}
        services:
          db:
            image: {engine.load("localhost/db:1", server)}
            ports: ["5432:5432", "8125:8125/udp"]
            env: {{LEG: "${{{{ matrix.leg }}}}"}}
        """))
    assert sorted(rendezvous.arrivals("heard")) == ["a a a", "b b b"]


def test_a_service_that_does_not_become_healthy_fails_the_job(runner, engine):
    runner.configure(containers={"health_timeout": "5s"})
    sick = busybox().plus(Cmd=["sh", "-c", "echo out of order; exec sleep 1000"])
    done = runner.run(workflow_of('- run: echo "> ran"', f"""
        strategy:
          fail-fast: false
          matrix:
            include:
              - options: --health-cmd "echo no pulse; exit 3" --health-interval 100ms
              - options: --health-cmd false --health-interval 1h
              - {{options: --health-cmd false --health-interval 1h, command: sh -c "exit 9"}}
        services:
          db:
            image: {engine.load("localhost/sick:1", sick)}
            options: ${{{{ matrix.options }}}}
            command: ${{{{ matrix.command }}}}
        """), status=1)
    assert "'db' is unhealthy. Its last check: exit code 3. no pulse" in done.err
    assert "(containers.health_timeout)" in done.err
    assert "'db' has ended with exit code 9" in done.err
    assert "out of order" in done.err and "> ran\n" not in done.err
    assert engine.leftovers() == []
