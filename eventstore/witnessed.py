"""`witnessed/`, in a ledger or an export: the newest checkpoint that each witness cosigned."""

from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from .errors import Invalid
from .files import cannot_write, sync_directory, write_atomically
from .keys import Verifier
from .notes import Checkpoint
from .values import printable

WITNESSED = "witnessed"


def read_witnessed(path: Path) -> dict[str, Checkpoint]:
    """Each under the words that name it in an error."""
    return {_named(file): _read(file) for file in _files(path)}


def keep_witnessed(path: Path, witness: Verifier, checkpoint: Checkpoint) -> None:
    file = path / WITNESSED / sha256(str(witness).encode()).hexdigest()[:32]
    with suppress(Invalid):
        if _read(file).size > checkpoint.size:
            return
    try:
        file.parent.mkdir(exist_ok=True)
        write_atomically(file, str(checkpoint).encode())
        sync_directory(path)
    except OSError as error:
        raise cannot_write(file.parent, error) from None


def copy_witnessed(source: Path, target: Path, size: int) -> None:
    """Leaves out any that was cosigned after the `size` records being copied."""
    (target / WITNESSED).mkdir(exist_ok=True)
    for file in _files(source):
        if (checkpoint := _read(file)).size <= size:
            write_atomically(target / WITNESSED / file.name, str(checkpoint).encode())


def _files(path: Path) -> list[Path]:
    return sorted(file for file in (path / WITNESSED).glob("[!.]*") if file.is_file())


def _named(file: Path) -> str:
    return f"the cosigned checkpoint {WITNESSED}/{printable(file.name)}"


def _read(file: Path) -> Checkpoint:
    return Checkpoint.load(file, _named(file))
