"""Check an LMDB file's structure without mapping it: a corrupt map can crash its reader."""

from pathlib import Path

DATA_FILE = "data.mdb"
_META_BYTES = 2 * 65536


def structure_fault(path: Path) -> str | None:
    """The first fault in the file, if it is at rest. A live writer makes the walk meaningless."""
    from lmdb.verify import verify

    if not (path / DATA_FILE).is_file():
        return f"{path / DATA_FILE} is not a regular file"
    before = _meta_pages(path)
    try:
        faults = verify(str(path))  # type: ignore[no-untyped-call]
    except OSError:
        raise
    except Exception as error:  # The walker's input is hostile, so any failure is a finding.
        faults = [str(error) or type(error).__name__]
    if not faults or _meta_pages(path) != before:
        return None
    return f"{path / DATA_FILE} is truncated or corrupt ({faults[0]})"


def _meta_pages(path: Path) -> bytes:
    with open(path / DATA_FILE, "rb") as file:
        return file.read(_META_BYTES)
