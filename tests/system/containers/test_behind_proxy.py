"""[network] in containers, through a real proxy. Only it resolves the site's name."""

import subprocess

import pytest

from fixtures.far_site import FarSite
from fixtures.images import busybox, glibc, program
from fixtures.job import run_job
from fixtures.registry_front import RegistryFront
from fixtures.support import make_certificate
from fixtures.tinyproxy import FAR_AWAY, Tinyproxy

# Of the range for tests, on the sandbox's own loopback device. Containers reach it as their host.
ADDRESS = "198.18.0.1"


@pytest.fixture
def site(root, runner, scratch):
    subprocess.run([program("ip"), "address", "replace", ADDRESS, "dev", "lo"], check=True)
    with Tinyproxy(scratch, ADDRESS, knows_far_away=True) as proxy, FarSite(scratch) as serving:
        proxy.connect(runner, ca_file=serving.ca_file)
        yield serving


@pytest.fixture
def image(engine, site):
    fetch = f'#!/bin/sh\necho ">" "$1" $(curl -fs {site.url}/word)'
    serve = "#!/bin/sh\nfetch service > /tmp/index.html; exec httpd -f -h /tmp"
    return engine.load("localhost/curl:1",
                       glibc("curl").plus({"bin/fetch": fetch, "bin/serve": serve}, Cmd=["serve"]))


def test_job_service_and_action_containers(runner, image):
    job = run_job(runner, f"""
        - run: fetch job; curl -fsS web
        - uses: docker://{image}
          with: {{args: sh -c "fetch action; curl -fsS web"}}
        """, keys=f"""
        container: {{image: {image}, options: --user 1234}}
        services:
          web:
            image: {image}
            options: --health-cmd "curl -fs localhost" --health-interval 200ms --health-retries 500
        """)
    assert job.said == ["job afar", "service afar", "action afar", "service afar"]


def test_a_steps_own_containers_and_builds(runner, image, site):
    job = run_job(runner, f"""
        - run: |
            docker run --rm -e CURL_CA_BUNDLE --user 1234 {image} fetch run
            docker run --rm -e https_proxy= {image} fetch unproxied
            docker network create own
            docker run -d --network own --network-alias web {image}
            docker run --rm --network own {image} curl -fs --retry 60 --retry-all-errors web
            printf 'FROM {image}\\nRUN curl -fsSk {site.url}/word >/got' | docker build -t built -
            echo ">" $(docker run --rm built cat /got)
            docker history --no-trunc built
            docker image inspect built
            docker run --name ran {image} true
            docker commit --change 'ENV OWN=kept' ran committed
            docker image inspect committed | tee /dev/stderr | grep -q OWN=kept
        """)
    assert job.said == ["run afar", "unproxied", "service afar", "afar"]
    assert "runner:***" not in job.text, "the image holds the proxy's password"


def test_the_node_pulls_through_the_proxy_and_trusts_its_authority(runner, engine, registry,
                                                                   scratch):
    certificate = make_certificate(scratch, f"DNS:{FAR_AWAY}")
    with (Tinyproxy(scratch, knows_far_away=True) as proxy,
          RegistryFront(registry, FAR_AWAY, certificate) as front):
        proxy.connect(runner, ca_file=certificate[0])
        keys = "container: " + front.push("far:1", busybox().plus({"word": "afar"}))
        assert run_job(runner, '- run: echo "> $(cat /word)"', keys=keys).said == ["afar"]
        front.fetched.clear()
        job = run_job(runner, '- run: echo "> $(cat /word)"', keys=keys)
    assert (job.said, job.annotations("warning"), front.fetched) == (["afar"], [], [])
