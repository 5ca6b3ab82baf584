import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from polling import until
from support import size

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

CLI = [sys.executable, "-m", "stateledger.interfaces.cli"]
# Sends itself a signal at each sync in the directory `out`, and again while that is removed.
SIGNALLED = """
import os, shutil, sys
from pathlib import Path
from stateledger.interfaces.cli import main

def signalling(function):
    def call(*arguments, **options):
        if any(path.is_file() for path in Path("out").rglob("*")):
            os.kill(os.getpid(), int(sys.argv[1]))
        return function(*arguments, **options)
    return call

os.fsync, shutil.rmtree = signalling(os.fsync), signalling(shutil.rmtree)
main(sys.argv[2:])
"""
NEVER_UNWINDS = """
import os, signal, time
from stateledger.interfaces.cli import signals

signals._GRACE_S = 1
with signals.unwinding_on_signals():
    try:
        os.kill(os.getpid(), signal.SIGTERM)
    finally:
        time.sleep(600)
"""


def run(script, *arguments, **options):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, timeout=120, **options)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the signal is sent from fsync")
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("SIGTERM", "--ledger ledger export out --content"),
        ("SIGHUP", "--ledger ledger backup out --with-key"),
        ("SIGTERM", "--ledger ledger fork out"),
        ("SIGHUP", "--ledger out restore copy"),
    ],
)
def test_a_signal_leaves_nothing_half_made(ledger, tmp_path, name, arguments):
    ledger.start("counter", "c")
    ledger.fire("counter", "c", "add", {"secret": b"x" * 100_000})
    ledger.export(tmp_path / "copy", content=True)
    number = int(getattr(signal, name))
    done = run(SIGNALLED, number, *arguments.split(), cwd=tmp_path)
    assert (done.returncode, done.stderr) == (-number, b"")
    assert not (tmp_path / "out").exists()


def test_a_command_under_nohup_goes_on(ledger, tmp_path):
    script = f"import signal; signal.signal(signal.SIGHUP, signal.SIG_IGN)\n{SIGNALLED}"
    done = run(script, int(signal.SIGHUP), "--ledger", "ledger", "export", "out", cwd=tmp_path)
    assert done.returncode == 0 and (tmp_path / "out/checkpoint").exists()


def test_a_command_that_cannot_unwind_still_ends():
    assert run(NEVER_UNWINDS).returncode == -signal.SIGTERM


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_content_that_was_being_streamed_goes_with_its_writer(ledger, name):
    ledger.start("counter", "c")
    before, number = size(ledger), getattr(signal, name)
    fire = ["--ledger", ledger.path, "fire", "counter", "c", "add", "--private", "secret=-"]
    with subprocess.Popen([*CLI, *fire], stdin=subprocess.PIPE) as writer:
        writer.stdin.write(b"private" * 2**20)
        writer.stdin.flush()
        writer.send_signal(number)
        assert writer.wait(120) == -number
    assert (os.listdir(ledger.path / "private/content"), size(ledger)) == ([], before)


@pytest.mark.skipif(sys.platform != "linux", reason="the pipe itself sends the signal")
@pytest.mark.parametrize(
    "arguments",
    [
        "fire counter c add --private secret=-",
        "fire counter c add --input -",
        "authority recover --recovery-secret-stdin",
        "job start --providers providers.json",
    ],
)
def test_a_signal_that_comes_with_input_does_not_wait_for_more(ledger, tmp_path, arguments):
    import fcntl
    import select

    ledger.start("counter", "c")
    providers = {"providers": {"agent": {"type": "process", "command": [sys.executable]}}}
    (tmp_path / "providers.json").write_text(json.dumps(providers))
    command = [*CLI, "--ledger", ledger.path, *arguments.split()]
    theirs, ours = os.pipe()
    with (
        subprocess.Popen(command, stdin=theirs, cwd=tmp_path) as reader,
        open(theirs, "rb"),
        open(ours, "wb", buffering=0) as pipe,
    ):
        pipe.write(b"a")
        status = Path(f"/proc/{reader.pid}/status")
        until(lambda: not select.select([theirs], [], [], 0)[0])
        until(lambda: "sleeping" in status.read_text())
        fcntl.fcntl(theirs, fcntl.F_SETOWN, reader.pid)
        fcntl.fcntl(theirs, fcntl.F_SETSIG, signal.SIGTERM)
        fcntl.fcntl(theirs, fcntl.F_SETFL, os.O_ASYNC)
        pipe.write(b"b")
        assert reader.wait(60) == -signal.SIGTERM


_SIGNAL_IN_A_TASK = """
import anyio, signal
flush = anyio.AsyncFile.flush
async def flush_and_end(file):
    await flush(file)
    signal.raise_signal(signal.SIGTERM)
anyio.AsyncFile.flush = flush_and_end
"""


@pytest.mark.slow
@pytest.mark.parametrize("prelude", ["", _SIGNAL_IN_A_TASK], ids=["idle", "in a task"])
def test_the_mcp_server_ends_though_its_input_stays_open(ledger, prelude):
    script = prelude
    script += "from stateledger.interfaces.cli import main, signals; signals._GRACE_S = 600; main()"
    command = [sys.executable, "-c", script, "--ledger", ledger.path, "mcp"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        server.stdin.flush()
        assert server.stdout.readline()
        if not prelude:
            server.terminate()
        assert server.wait(60) == -signal.SIGTERM
