"""Proofs as text: a C2SP tlog-proof, and the body of a C2SP tlog-witness request."""

from dataclasses import dataclass

from .errors import Invalid
from .keys import from_base64, to_base64
from .notes import SIZE, Checkpoint, pasted_lines
from .values import show

_HEADER = "c2sp.org/tlog-proof@v1"
_MAX_HASHES = 63


@dataclass(frozen=True)
class ProofFile:
    is_inclusion: bool
    number: int
    """The index of the record that is included, or the old size that is extended."""
    hashes: list[bytes]
    checkpoint: Checkpoint | None
    extra: bytes = b""

    @classmethod
    def parse(cls, text: str) -> "ProofFile":
        if not text.strip():
            raise _malformed("it is empty")
        lines = pasted_lines(text)
        end = lines.index("") if "" in lines else len(lines)
        head, note = lines[:end], "\n".join(lines[end + 1 :])
        if end == 1 and lines[0] == _HEADER and note:
            raise _malformed("it has a blank line too many, after its first line")
        is_inclusion = head[:1] == [_HEADER]
        extra: bytes | None = b""
        del head[:is_inclusion]
        if head and head[0].startswith("extra "):
            extra = from_base64(head.pop(0).removeprefix("extra "))
        if extra is None:
            raise _malformed("its extra line is not base64")
        word, _, number = (head.pop(0) if head else "").partition(" ")
        if word != ("index" if is_inclusion else "old") or not SIZE.fullmatch(number):
            raise _malformed("it has no `index N` or `old N` line where one is due")
        if len(head) > _MAX_HASHES:
            raise _malformed(f"it has over {_MAX_HASHES} hashes")
        hashes = list(map(_hash, head))
        checkpoint = Checkpoint.parse(note, "the proof's checkpoint") if note else None
        return cls(is_inclusion, int(number), hashes, checkpoint, extra)

    def __str__(self) -> str:
        lines = [_HEADER] if self.is_inclusion else []
        lines += [f"extra {to_base64(self.extra)}"] if self.extra else []
        lines.append(f"{'index' if self.is_inclusion else 'old'} {self.number}")
        return "\n".join([*lines, *map(to_base64, self.hashes), "", str(self.checkpoint or "")])


def _hash(line: str) -> bytes:
    node = from_base64(line)
    if node is None or len(node) != 32:
        raise _malformed(f"{show(line, 50)} is not a hash")
    return node


def _malformed(problem: str) -> Invalid:
    return Invalid("bad_proof", f"the proof is cut short or is not a proof: {problem}")
