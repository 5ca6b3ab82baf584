"""The one path policy, for views, changesets, summaries and verification. See specs/git.md."""

import re
import unicodedata
from collections.abc import Collection, Iterable

from stateledger.engine import Refused
from stateledger.eventstore.values import show

ALWAYS_RESERVED = (".git", ".stateledger")
MAX_PATH_BYTES = 4096
MAX_NAME_BYTES = 255
MAX_DEPTH = 100

# HFS+ compares names as if these were not there.
_IGNORED = dict.fromkeys([*range(0x200C, 0x2010), *range(0x202A, 0x202F), *range(0x206A, 0x2070)])
_IGNORED[0xFEFF] = None
_PLAIN_NAME = re.compile(r"[\w-][\w. -]{0,253}[\w-]", re.ASCII).fullmatch
_DRIVE = re.compile(r"[A-Za-z]:").match


class PathPolicy:
    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._reserved = {_folded(name): name for name in (*ALWAYS_RESERVED, *reserved)}
        self._short_names = [(_short_names(key), name) for key, name in self._reserved.items()]

    def check(self, path: str) -> None:
        if problem := self.problem(path):
            raise bad_path(path, problem)

    def typed(self, path: str) -> str:
        """A path as a person gave it, without the `./` and the final `/` that shells add."""
        plain = path.removeprefix("./").removesuffix("/") if path != "/" else path
        if problem := self.problem(plain):
            raise bad_path(path, problem)
        return plain

    def problem(self, path: str) -> str | None:
        if path in ("", "."):
            return "it is the root itself; name the files and folders in it"
        if path.startswith("/"):
            return "it is absolute; give it from the repository's root"
        folder = ""
        for name in path.split("/"):
            if problem := self.entry_problem(folder, name):
                return problem
            folder += f"{name}/"
        return None

    def entry_problem(self, folder: str, name: str) -> str | None:
        """For a walk: `folder` has passed already, and is empty or ends with a slash."""
        if _PLAIN_NAME(name) and len(folder) < MAX_DEPTH and name.lower() not in self._reserved:
            return None
        try:
            name_bytes, path_bytes = len(name.encode()), len((folder + name).encode())
        except UnicodeEncodeError:
            return "its name is not UTF-8"
        if name_bytes > MAX_NAME_BYTES or path_bytes > MAX_PATH_BYTES:
            return f"it is over {MAX_NAME_BYTES} bytes a name or {MAX_PATH_BYTES} in all"
        if folder.count("/") >= MAX_DEPTH:
            return f"it is more than {MAX_DEPTH} deep"
        if "\\" in name or "\0" in name or "/" in name:
            return "a name in it holds a backslash, a slash or NUL"
        if not folder and _DRIVE(name):
            return "Windows reads it as absolute"
        if not _folded(name, streams=False):
            return 'it has an empty name, or one that reads as "." or ".."'
        folded = _folded(name)
        aliased = (reserved for short, reserved in self._short_names if short.fullmatch(folded))
        if reserved := self._reserved.get(folded) or next(aliased, None):
            return f"{show(reserved)} is reserved, at any depth and in any spelling"
        return None


def bad_path(path: str, problem: str) -> Refused:
    path = recordable(path)
    return Refused("bad_path", f"the path {show(path, 300)} is refused: {problem}", path=path)


def recordable(path: str) -> str:
    """With the bytes that are not UTF-8 written as escapes."""
    return path.encode(errors="backslashreplace").decode()


def is_within(path: str, granted: Collection[str]) -> bool:
    while path and path not in granted:
        path = path.rpartition("/")[0]
    return bool(path)


def _folded(name: str, *, streams: bool = True) -> str:
    """Equal for names that some file system takes as one."""
    # Through upper case, as NTFS goes: that also takes a dotless i to i.
    name = unicodedata.normalize("NFKD", name.translate(_IGNORED)).upper().casefold()
    return (name.partition(":")[0] if streams else name).rstrip(". ")


def _short_names(folded: str) -> re.Pattern[str]:
    """The 8.3 names that Windows may give: `statel~1`, or with a hash, `st1a2b~1`."""
    name = re.sub(r"[+,;=\[\]]", "_", folded.lstrip(".").replace(" ", ""))
    stem = (name.rpartition(".")[0] or name).replace(".", "")
    start = f"{re.escape(stem[:6])}|{re.escape(stem[:2])}[0-9a-f]{{4}}"
    extension = re.escape(f".{name.rpartition('.')[2][:3]}") if "." in name else ""
    return re.compile(f"(?:{start})~[0-9]+{extension}")
