"""How fast the cache service sends a large entry, and in how much memory."""

import os
import pathlib
import subprocess

from fixtures.cache_job import FILES, entries, open_job, service_process
from fixtures.meters import MIB, highest_rss

PART = 32 * MIB
SIZE = 1024 * MIB


def test_a_gigabyte_is_sent_at_the_speed_of_a_copy(bench, runner):
    """Saves 1 GiB of random bytes in a job of `run`. Then, in turn and from a warm page cache:
    a lookup and a download by curl to a file, with every block's checksum verified; and
    `cp --reflink=never` of the entry to the same file. Memory is the growth of the service's peak
    resident size from after a round trip of 32 MiB to after all of that."""
    copy = runner.folder / "copy"
    with open_job(runner, runner.repository(FILES)) as job:
        part = os.urandom(PART)
        job.save("small", part)
        assert job.restore("small") == part
        service = pathlib.Path(f"/proc/{service_process(job)}")
        before = highest_rss(service)
        upload = job.reserve("large")
        for offset in range(0, SIZE, PART):
            assert job.patch(upload, offset, part)[0] == 204
        assert job.call("POST", upload, {"size": SIZE})[0] == 204
        entry = max(entries(runner), key=lambda file: file.stat().st_size)

        def download():
            url = job.look_up("large")["archiveLocation"]
            subprocess.run(["curl", "-fsS", "--noproxy", "*", "-o", copy, url], check=True)

        def copy_entry():
            subprocess.run(["cp", "--reflink=never", entry, copy], check=True)

        def timed(work):
            seconds = bench.seconds(work)
            assert copy.stat().st_size >= SIZE
            copy.unlink()
            return seconds

        sent, copied = bench.alternate(lambda: timed(download), lambda: timed(copy_entry))
        after = highest_rss(service)

    bench.hold("speed of a 1 GiB cache download, against cp", copied / sent,
               f"{sent:.2f} s and {copied:.2f} s", at_least=0.5)
    bench.hold("memory of the cache service for 1 GiB, against 32 MiB", after / before,
               f"{after / MIB:.1f} MiB and {before / MIB:.1f} MiB", at_most=1.5)
