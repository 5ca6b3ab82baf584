"""One task, from its creation to an audit, on a real ledger: `python examples/demo.py DIR`."""

import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from stateledger.engine import Error, Ledger, Refused
from stateledger.machines import declare_shipped

ORIGIN = "stateledger/demo"
THREAD = {"host_id": "local", "thread_id": "worker-7"}
TASK = {
    "objective": "Fix the flaky login test",
    "owner_host_id": "local",
    "owner_thread_id": "main",
    "execution": THREAD,
    "acceptance": ["The test passes 100 times in a row"],
    "allowed": ["Edit tests/"],
    "forbidden": ["Deploy"],
    "authorization_source": "the request of 9 March",
}
MESSAGE = {"kind": "send_message", "authorization_source": "the request of 9 March"}


def tell(text: str) -> None:
    print(textwrap.indent(text.rstrip(), "   "))


def stateledger(*arguments: object) -> str:
    command = [sys.executable, "-m", "stateledger.interfaces.cli", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    return done.stdout + done.stderr


def work(ledger: Ledger) -> None:
    def fire(trigger: str, **data: object) -> None:
        ledger.fire("task", "fix-login", trigger, data)

    declare_shipped(ledger, "task")
    task = ledger.start("task", "fix-login", TASK)
    print(f"1. The task fix-login is created, and is {task.state}.")

    fire("run", reason="a worker is free")
    fire("dispatch-prepare", dispatch_id="d1", prompt="d1: fix the login test", **MESSAGE)
    fire("dispatch-uncertain", dispatch_id="d1", receipt={"reason": "the send timed out"})
    print(f"2. Sending its dispatch times out, so d1 is {ledger.get('dispatch', 'd1').state}.")

    print("3. A second dispatch might do the work twice, so the rules refuse it:")
    try:
        fire("dispatch-prepare", dispatch_id="d2", prompt="d2: fix the login test", **MESSAGE)
    except Refused as refused:
        tell("\n".join(refused.message.splitlines()[:2]))

    seen = {"turn_id": "t1", "summary": "d1 arrived", "evidence": ["message 41 quotes d1"]}
    fire("observation-record", observation_id="o1", dispatch_id="d1", **THREAD, **seen)
    fire("dispatch-observed", dispatch_id="d1", receipt={"observation_id": "o1"})
    print(
        f"4. The worker's thread shows that it arrived: d1 is {ledger.get('dispatch', 'd1').state}."
    )

    fire("report", reason="the worker says that it is done")
    proof = {"verified_by": "main", "verification_evidence": ["100 runs, 100 passes"]}
    fire("accept", reason="checked", **proof)
    print(f"5. The result is checked, and the task is {ledger.get('task', 'fix-login').state}:")


def tamper(ledger: Ledger, key: str) -> None:
    seq = next(e.seq for e in ledger.history("task", "fix-login") if e.trigger == "report")
    print(f"7. In a copy, one byte of record {seq} is changed:")
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch) / "copy"
        ledger.export(copy)
        events = copy / "events.jsonl"
        events.write_bytes(events.read_bytes().replace(b"it is done", b"it is gone"))
        tell(stateledger("verify", copy, "--trust", key))


def remove_earlier_demo(path: Path) -> None:
    """Only a ledger that this script made: anything else is left for `create` to refuse."""
    try:
        with Ledger.open(path, readonly=True) as ledger:
            is_demo = ledger.origin == ORIGIN
    except Error:
        return
    if is_demo:
        shutil.rmtree(path)


def main(path: Path) -> None:
    remove_earlier_demo(path)
    with Ledger.create(path, origin=ORIGIN, actor="demo") as ledger:
        work(ledger)
        tell(stateledger("tasks", "fix-login", "--ledger", path))
        print("6. With only the public key, an auditor replays every step against the rules:")
        verdict = stateledger("verify", path, "--trust", ledger.key, "--rules", "shipped")
        tell(verdict.splitlines()[0])
        tamper(ledger, ledger.key)
    program = Path(sys.executable).with_name("stateledger")
    program = program.relative_to(Path.cwd()) if program.is_relative_to(Path.cwd()) else program
    print(f"\nThe ledger is yours to explore:\n   {program} --ledger {path} history dispatch d1")


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1] if sys.argv[1:] else "demo-ledger"))
    except Error as error:
        sys.exit(str(error))
