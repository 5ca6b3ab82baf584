"""A process that plays one round after another, on a disk and a database of its own."""

import mmap
import os
import secrets
import shutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from ctypes import c_int64
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from . import linux
from .checks import WRITABLE
from .crew import Crew, kill
from .database import Database
from .disk import Disk
from .drivers import THEMES
from .faults.base import Ground, Stage
from .plan import Assignment, Plan
from .plants import PLANTS
from .rounds import Round
from .scene import BUG_STATUS, Failure, Scene
from .tally import Abilities, Failed, Tally

_OWN_FAULT = "the simulator itself works"
_LONGEST_ROUND_S = 600


class Lane:
    """It first tells its `Abilities`, and then answers each assignment with a `Tally`."""

    def __init__(self, plan: Plan, number: int) -> None:
        self.number = number
        self.assignment: Assignment | None = None
        # One is enough, as a lane ends with its first failed round.
        self._kept = Path(tempfile.gettempdir(), f"simulator-failure-{secrets.token_hex(6)}")
        self._line, theirs = Pipe()
        self._pid = os.fork()
        if self._pid == 0:
            status = 0
            try:
                _serve(plan, number, theirs, self._kept)
            except linux.Unsupported as error:
                theirs.send(error)
            except Exception:
                traceback.print_exc()
                status = BUG_STATUS
            finally:
                kill(linux.descendants(os.getpid(), but=[]))
                os._exit(status)
        theirs.close()

    def fileno(self) -> int:
        return self._line.fileno()

    def give(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self._line.send(assignment)

    def hear(self) -> Abilities | Tally:
        assignment, self.assignment = self.assignment, None
        try:
            answer: Abilities | Tally | linux.Unsupported = self._line.recv()
        except (EOFError, ConnectionError):
            if assignment is None:
                raise
            return Tally(failures=[Failed(assignment, _OWN_FAULT, "its process died", [], None)])
        if isinstance(answer, linux.Unsupported):
            raise answer
        return answer

    def end(self) -> None:
        """It abandons its round, and takes its processes and files with it."""
        if self.assignment is not None:
            os.kill(self._pid, signal.SIGTERM)
        with suppress(ConnectionError):
            self._line.send(None)
        os.waitpid(self._pid, 0)
        self._line.close()
        if self.assignment is not None:  # Its round may just have failed, and nobody was told.
            shutil.rmtree(self._kept, ignore_errors=True)


def _serve(plan: Plan, own_number: int, line: Connection, kept: Path) -> None:
    def leave(number: int, frame: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        sys.exit()

    def give_up(number: int, frame: object) -> None:
        raise Failure(WRITABLE, f"the round has not ended in {_LONGEST_ROUND_S} s")

    os.setsid()  # Or a Ctrl-C at the terminal would be a fault that nobody planned.
    signal.signal(signal.SIGTERM, leave)
    signal.signal(signal.SIGALRM, give_up)
    linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGTERM)
    with _stage(plan.mount) as stage:
        grounds = {setting.ground for setting in plan.settings()}
        left_out = {each: reason for each in grounds if (reason := _why_not(each, stage))}
        line.send(Abilities(stage.disk.is_mounted, left_out))
        cores = sorted(os.sched_getaffinity(0))
        while assignment := line.recv():
            # A process is woken far more cheaply on its waker's core. Some rounds still get all
            # cores, so that their workers run at the very same time.
            is_confined = plan.jobs % len(cores) == 0 and assignment.round % 4
            os.sched_setaffinity(0, [cores[own_number % len(cores)]] if is_confined else cores)
            line.send(_play(plan, assignment, stage, kept))


def _why_not(ground: Ground, stage: Stage) -> str | None:
    if ground == "PostgreSQL" and not stage.database.is_installed():
        return "PostgreSQL's server programs or psycopg are not installed"
    if ground == "ext4" and (reason := stage.disk.why_no_ext4):
        return f"a power cut needs ext4 on a loop device ({reason})"
    return None


def _play(plan: Plan, assignment: Assignment, stage: Stage, kept: Path) -> Tally:
    theme, ground, kinds = assignment.setting
    sow = PLANTS[plan.plant].sow if plan.plant else None
    round = Round(stage, THEMES[theme], f"{plan.seed}/{assignment.round}", sow)
    tally, cpu_before_ms = Tally(rounds=1), linux.cpu_ms_of_family()
    with stage.disk.as_ext4() if ground == "ext4" else nullcontext():
        try:
            signal.alarm(_LONGEST_ROUND_S)
            while left := assignment.faults - tally.faults.total():
                round.begin()
                for _ in range(min(left, THEMES[theme].faults_a_ledger)):
                    while not (fault := round.suffer(kinds)):
                        pass
                    tally.count(fault, theme)
                round.finish()
        except linux.Unsupported:
            raise
        except Exception as error:
            failure = error if isinstance(error, Failure) else None
            failure = failure or Failure(_OWN_FAULT, traceback.format_exc())
            stage.crew.end()
            _keep(stage.scene, kept)
            tally.failures = [Failed(assignment, failure.check, failure.problem, round.story, kept)]
        finally:
            signal.alarm(0)
            stage.crew.end()
    tally.records, tally.acknowledged = round.records, round.acknowledged
    tally.cpu_ms[theme] = linux.cpu_ms_of_family() - cpu_before_ms
    return tally


@contextmanager
def _stage(mount: bool) -> Iterator[Stage]:
    clock_offset_ns = c_int64.from_buffer(mmap.mmap(-1, 8))
    database = Database()
    crew = Crew(database.servers)
    with tempfile.TemporaryDirectory(prefix="simulator-") as root:
        scene = Scene(Path(root).resolve())
        with closing(Disk(scene.disk, mount=mount)) as disk, database:
            yield Stage(scene, crew, disk, database, clock_offset_ns)


def _keep(scene: Scene, kept: Path) -> None:
    kept.mkdir(mode=0o700)
    with suppress(shutil.Error):  # It copies all else before it tells of a socket.
        shutil.copytree(scene.root, kept, dirs_exist_ok=True)
