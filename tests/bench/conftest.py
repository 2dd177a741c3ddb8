"""What the benchmarks share. Each compares two things in one run, and holds their ratio."""

import statistics
import time

import pytest

from fixtures.github import GitHub

ROWS = []


class Bench:
    def __init__(self):
        self.missed = []

    @staticmethod
    def seconds(work):
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    @staticmethod
    def alternate(*measures, rounds=5):
        """Calls the measures in turn, so that other load hits all alike. Gives their medians."""
        figures = [[measure() for measure in measures] for _ in range(rounds)]
        return [statistics.median(column) for column in zip(*figures)]

    def hold(self, what, figure, detail="", *, at_most=None, at_least=None):
        """Adds a row to the table. A miss fails the benchmark once all its rows are in."""
        held = figure <= at_most if at_least is None else figure >= at_least
        target = f"at most {at_most}" if at_least is None else f"at least {at_least}"
        ROWS.append(f"{'holds ' if held else 'MISSED'}  {what}: {figure:.3g} ({target})  {detail}")
        if not held:
            self.missed.append(what)


@pytest.fixture
def bench():
    table = Bench()
    yield table
    assert not table.missed


@pytest.fixture
def github(scratch, make_runner):
    """The stand-in, which holds an idle poll as long as GitHub does."""
    stand_in = GitHub(scratch / "github", poll_hold=50)
    yield stand_in
    make_runner.close_all()
    stand_in.close()
    assert not stand_in.violations


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("benchmarks")
    for row in ROWS:
        terminalreporter.line(row)
