"""What the tests of a job's engine socket share."""

import pytest

from fixtures.engine import BUSYBOX


@pytest.fixture(autouse=True)
def shorthands(runner):
    """Steps get $BB, the image, and $REFUSED, which defines `refused COMMAND`."""
    refused = '() { if said=$("$@" 2>&1); then said=allowed; fi; echo ">" $said; }'
    runner.configure(job={"env": {"BB": BUSYBOX, "REFUSED": "refused" + refused},
                          "stop_grace": "200ms"})
