"""What the tests of container jobs share."""

import pytest


@pytest.fixture(autouse=True)
def quick_stops(runner):
    runner.configure(job={"stop_grace": "600ms"})
