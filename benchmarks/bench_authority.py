"""Commands through the authority service, beside a writer that signs for itself."""

import json
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from measure import Comparison, alternately
from workload import Accounts

CLIENTS, COMMANDS_EACH = 16, 40
CLIENT = """
import sys
from stateledger.engine import Ledger
from workload import DEPOSIT
with Ledger.open(sys.argv[1]) as ledger:
    ledger.start("account", sys.argv[2], {"owner": "ann"})
    for line in sys.stdin:
        for _ in range(int(line)):
            ledger.fire("account", sys.argv[2], "deposit", DEPOSIT)
        print(flush=True)
"""


def run(scratch: Path) -> Iterator[Comparison]:
    embedded, served = Accounts(scratch / "embedded", 500), Accounts(scratch / "served", 500)
    path, token = served.ledger.path, secrets.token_hex()
    control = {"recoverySecret": secrets.token_hex(), "controllerToken": token}
    _authority(path, json.dumps(control), "start", "--control-stdin")
    with ExitStack() as stack:
        stack.callback(_authority, path, token, "stop", "--control-token-stdin")
        alone, through = alternately(
            lambda: embedded.commands(50), lambda: served.commands(50), rounds=21, each=50
        )
        yield Comparison("one client", ("embedded", alone), ("service", through), least=0.4)

        clients = [stack.enter_context(_client(path, number)) for number in range(CLIENTS)]
        _all_at_once(clients, 1)
        total = CLIENTS * COMMANDS_EACH
        alone, through = alternately(
            lambda: embedded.commands(total),
            lambda: _all_at_once(clients, COMMANDS_EACH),
            rounds=7,
            each=total,
        )
        sides = ("embedded", alone), ("service", through)
        yield Comparison(f"{CLIENTS} client processes", *sides, least=1)
    assert served.ledger.verify().ok


def _authority(path: Path, secret: str, *arguments: str) -> None:
    command = [Path(sys.executable).with_name("stateledger"), "authority", *arguments]
    subprocess.run(
        [*command, "--ledger", path], input=secret, text=True, check=True, stdout=subprocess.DEVNULL
    )


def _client(path: Path, number: int) -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-c", CLIENT, path, f"client-{number}"]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, cwd=Path(__file__).parent
    )


def _all_at_once(clients: "list[subprocess.Popen[bytes]]", commands: int) -> None:
    for client in clients:
        client.stdin.write(b"%d\n" % commands)
    for client in clients:
        assert client.stdout.readline()
