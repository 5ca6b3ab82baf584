"""The one place that reads users' text files, however their editor saved them."""

import codecs
import json
import os
from typing import IO, Any

from .errors import Refused
from .values import show

StrPath = str | os.PathLike[str]
_MOST_MIB = 64

# UTF-32's little-endian mark begins with UTF-16's, so it is tried first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def encoding_of(start: bytes) -> str:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    # Every format that we read begins with ASCII, which UTF-16 pads with a zero byte.
    if len(start) >= 2 and (start[0] == 0) != (start[1] == 0):
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def decode_text(raw: bytes, source: str) -> str:
    encoding = encoding_of(raw)
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        problem = f"{source}: line {line} is not {encoding.removesuffix('-sig').upper()} text"
        raise Refused("bad_file", f"{problem}; save the file as UTF-8", file=source) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: StrPath, most_mib: int = _MOST_MIB) -> str:
    source = os.fspath(path)
    try:
        with open(path, "rb") as file:
            return read_stream(file, source, most_mib)
    except OSError as error:
        raise Refused("bad_file", f"{source}: {error.strerror}", file=source) from None


def read_stream(stream: IO[bytes], source: str, most_mib: int = _MOST_MIB) -> str:
    raw = stream.read((most_mib << 20) + 1)
    if len(raw) > most_mib << 20:
        raise Refused("bad_file", f"{source} is larger than {most_mib} MiB", file=source)
    return decode_text(raw, source)


def parse_json(text: str | bytes, source: str) -> Any:
    """Parse JSON, refusing a repeated key: two readers might each keep a different one."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        problem = f"{error.msg} at line {error.lineno}, column {error.colno}"
        if not text.strip():
            problem = "it is empty"
        elif error.doc[error.pos : error.pos + 1] in ("`", "/", "#", "}", "]", "'"):
            problem += " (JSON has no code fences, comments, trailing commas or single quotes)"
    except ValueError as error:
        problem = str(error)
    except RecursionError:
        problem = "it is nested too deeply"
    raise Refused("bad_json", f"{source} is not valid JSON: {problem}", file=source)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if key in entries:
            raise ValueError(f"the key {show(key)} is repeated")
        entries[key] = value
    return entries
