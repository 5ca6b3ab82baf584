"""A fork neither sends jobs nor reaches those of its parent."""

from contextlib import suppress

from polling import until
from stateledger.engine import Ledger, Refused
from stateledger.services.debugging import fork
from stateledger.services.jobs import Jobs
from support import refused


def test_a_fork_sends_nothing_and_leaves_a_running_job_alone(bench, tmp_path):
    bench.start(f"{bench.gate}; echo done")
    until(bench.runs)
    fork(bench.ledger, tmp_path / "fork")
    with Ledger.open(tmp_path / "fork") as copy:
        jobs = Jobs(copy, {"sh": {"type": "process", "command": ["sh", "-c", "echo >> runs"]}})
        with refused("held", "resume"):
            jobs.start("hello", id="new")
        status = jobs.wait("j", timeout_s=100)
        assert status.next_poll_ms is None
        assert "stayed with the original" in status.advice
        with suppress(Refused):
            jobs.cancel("j")
        assert copy.verify().ok
    bench.open_gate()
    assert (bench.answer().text, bench.runs()) == ("done\n", 1)
