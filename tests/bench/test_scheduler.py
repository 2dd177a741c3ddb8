"""The scheduler, on a simulated clock. Its figures do not depend on the machine."""

import pytest

from fixtures.simulation import SEEDS, simulate


@pytest.mark.parametrize("largest", [4, 8])
def test_mixed_sizes_on_eight_gpus(bench, largest):
    """Runs the node's own WaitingLine and Scheduler on the workload of docs/performance.md.

    Each row is the worst of the seeds. The wait at 70% load is set against the best of all splits
    into runners of 1, 2, 4 and 8 GPUs, where a job waits for the size that its label names. Beside
    it stands the best split in which jobs also overflow to larger runners. Only one split can serve
    jobs of 8 GPUs, and badly, so the mix is also run without those. Saturated means that 32 jobs
    always wait.

    A job starves if later ones can keep it waiting without bound. Once it is the oldest, it should
    wait for the jobs that run then, and at worst for one that went ahead and overran: two runs.
    """
    runs = [simulate("splits", seed, largest) for seed in SEEDS]
    assert all(0.67 < run["load"] < 0.73 for run in runs)
    mix = f"jobs of up to {largest} GPUs"
    worst = max(runs, key=lambda run: run["wait"] / run["best_split_wait"])
    bench.hold(f"{mix}, mean wait at 70% load over the best fixed split's",
               worst["wait"] / worst["best_split_wait"],
               f"{worst['wait']:.0f} min; {worst['best_split_wait']:.0f} min on "
               f"{worst['best_split']}; {worst['overflow_wait']:.0f} min with overflow",
               at_most=0.5)
    bench.hold(f"{mix}, GPU time leased when saturated",
               min(run["leased_when_saturated"] for run in runs), at_least=0.9)
    greedy = max(run["at_front_without_draining"] for run in runs)
    bench.hold(f"{mix}, longest wait as the oldest job over the longest run",
               max(run["at_front"] for run in runs), f"{greedy:.1f} without draining, at 95% load",
               at_most=2)


@pytest.mark.parametrize("jobs", [4000, 10_000])
@pytest.mark.parametrize("largest", [4, 8])
def test_two_repositories_get_gpu_time_by_their_weights(bench, largest, jobs):
    """Sixteen jobs of each always wait. The weights are 1:1, 3:1 and 2:5, and the repositories have
    the same mix, or one has all jobs of one GPU and the other all larger ones."""
    cases = [case for seed in SEEDS for case in simulate("shares", seed, largest, jobs)]
    for hold in ("job", "use"):
        bench.hold(f'{jobs:,} jobs of up to {largest} GPUs, hold = "{hold}", GPU time off its '
                   "weights by",
                   max(abs(case[hold] / case["weights"] - 1) for case in cases), at_most=0.05)
