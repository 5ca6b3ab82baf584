"""An answer's size must cost nothing in `status`, and little memory while it is captured."""

import resource
import sys
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from subprocess import run as run_process

from measure import Comparison, alternately

from stateledger.engine import Ledger
from stateledger.services.jobs import Jobs

SIZES = {"large": 100_000_000, "small": 1000}
CALLS = 200


def run(scratch: Path) -> Iterator[Comparison]:
    Ledger.create(scratch / "jobs").close()
    asked = [sys.executable, __file__, str(scratch / "jobs")]
    peak_mb = float(run_process(asked, capture_output=True, check=True).stdout)
    with Ledger.open(scratch / "jobs") as ledger:
        jobs = Jobs(ledger)
        assert {id: jobs.status(id).size for id in SIZES} == SIZES

        def poll(id: str) -> None:
            for _ in range(CALLS):
                jobs.status(id)

        large, small = alternately(*(partial(poll, id) for id in SIZES), rounds=31, each=CALLS)
    yield Comparison("job status", ("100 MB answer", large), ("1 KB answer", small), most=1.5)
    work = "capturing a 100 MB answer"
    yield Comparison(work, ("largest process", peak_mb), ("the answer", 100), "MB", most=1)


def capture(path: str) -> float:
    """In a process of its own, so that its children are the jobs' supervisors and no others."""
    providers = {
        id: {"type": "process", "command": ["head", "-c", str(size), "/dev/urandom"]}
        for id, size in SIZES.items()
    }
    with Ledger.open(path) as ledger:
        jobs = Jobs(ledger, providers)
        for id in SIZES:
            jobs.start("go", id=id, provider=id)
            jobs.wait(id)
            assert jobs.result(id).size == SIZES[id]
    # A child counts once it has been reaped, which a thread of its own does.
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join()
    whose = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    peak = max(resource.getrusage(each).ru_maxrss for each in whose)
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6


if __name__ == "__main__":
    print(capture(sys.argv[1]))
