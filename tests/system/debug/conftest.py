"""What the tests of debug sessions share."""

import subprocess

import pytest

from fixtures.job import start_job
from fixtures.ssh import Person


@pytest.fixture(autouse=True)
def on_loopback(runner):
    runner.configure(debug={"address": "127.0.0.1"}, job={"stop_grace": "500ms"})


@pytest.fixture
def alice(scratch):
    person = Person(scratch, "alice")
    yield person
    person.close()


@pytest.fixture
def bob(scratch):
    person = Person(scratch, "bob")
    yield person
    person.close()


@pytest.fixture
def debug_job(runner, alice):
    """Starts `run --debug-on-failure` with Alice's key, and gives its process."""
    def start(steps, *arguments, **options):
        return start_job(runner, steps, "--debug-on-failure", "--debug-key", alice.public_key,
                         *arguments, stdout=subprocess.DEVNULL, **options)

    return start
