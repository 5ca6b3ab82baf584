"""The RFC 6962 Merkle tree over the records' hashes, with RFC 9162's proofs."""

from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256
from itertools import islice

EMPTY_ROOT = sha256(b"").digest()

Subtree = Callable[[int, int], bytes]
"""Gives the hash of the perfect subtree of `2**level` leaves that ends before leaf `end`."""


def leaf_hash(record: bytes) -> bytes:
    return sha256(b"\x00" + record).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


class Frontier:
    """The right edge of a growing tree: one hash for each bit that is set in its size."""

    __slots__ = ("peaks", "size")

    def __init__(self, size: int = 0, peaks: Sequence[bytes] = ()) -> None:
        self.size = size
        self.peaks = list(peaks)

    @classmethod
    def of(cls, size: int, subtree: Subtree) -> "Frontier":
        return cls(size, [subtree(end, level) for end, level in _perfect_parts(0, size)])

    def copy(self) -> "Frontier":
        return Frontier(self.size, self.peaks)

    def push(self, node: bytes, level: int = 0) -> list[bytes]:
        """Add a leaf, or a whole subtree. Returns the nodes that it completes, itself first."""
        peaks, carry, completed = self.peaks, self.size >> level, [node]
        while carry & 1:
            node = sha256(b"\x01" + peaks.pop() + node).digest()
            completed.append(node)
            carry >>= 1
        peaks.append(node)
        self.size += 1 << level
        return completed

    def root(self) -> bytes:
        return _fold(self.peaks) if self.peaks else EMPTY_ROOT


def perfect_root(leaves: list[bytes]) -> bytes:
    """Of a number of leaves that is a power of two."""
    nodes = leaves.copy()
    pairs = iter(nodes)
    # The list grows as it is read: each pair adds its parent, and the last is the root.
    for left in islice(pairs, len(leaves) - 1):
        nodes.append(sha256(b"\x01" + left + next(pairs)).digest())
    return nodes[-1]


def inclusion_proof(index: int, size: int, subtree: Subtree) -> list[bytes]:
    proof, start, end = [], 0, size
    while end - start > 1:
        middle = _split(start, end)
        if index < middle:
            proof.append(_range_hash(middle, end, subtree))
            end = middle
        else:
            proof.append(_range_hash(start, middle, subtree))
            start = middle
    return proof[::-1]


def consistency_proof(old_size: int, size: int, subtree: Subtree) -> list[bytes]:
    if old_size == 0:
        return []
    proof, start, end = [], 0, size
    while end != old_size:
        middle = _split(start, end)
        if old_size <= middle:
            proof.append(_range_hash(middle, end, subtree))
            end = middle
        else:
            proof.append(_range_hash(start, middle, subtree))
            start = middle
    if start:
        proof.append(_range_hash(start, end, subtree))
    return proof[::-1]


def is_included(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> bool:
    if not 0 <= index < size or len(leaf) != len(EMPTY_ROOT):
        return False
    roots = _climb(leaf, index, size - 1, proof)
    return roots is not None and roots[1] == root


def is_consistent(
    old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]
) -> bool:
    """An empty tree proves nothing, so an `old_size` of 0 is for the caller to handle."""
    if not 0 < old_size <= size:
        return False
    if old_size == size:
        return not proof and old_root == root
    if old_size & (old_size - 1) == 0:
        proof = [old_root, *proof]
    if not proof:
        return False
    index, last = old_size - 1, size - 1
    while index & 1:
        index, last = index >> 1, last >> 1
    return _climb(proof[0], index, last, proof[1:]) == (old_root, root)


def _climb(
    node: bytes, index: int, last: int, proof: Sequence[bytes]
) -> tuple[bytes, bytes] | None:
    """The root of the leaves up to `node` and the root of all; None if the length is wrong."""
    prefix = node
    for sibling in proof:
        if last == 0:
            return None
        if index & 1 or index == last:
            prefix, node = node_hash(sibling, prefix), node_hash(sibling, node)
            while index and not index & 1:
                index, last = index >> 1, last >> 1
        else:
            node = node_hash(node, sibling)
        index, last = index >> 1, last >> 1
    return (prefix, node) if last == 0 else None


def _split(start: int, end: int) -> int:
    return start + (1 << ((end - start - 1).bit_length() - 1))


def _perfect_parts(start: int, end: int) -> Iterator[tuple[int, int]]:
    while start < end:
        level = (end - start).bit_length() - 1
        start += 1 << level
        yield start, level


def _range_hash(start: int, end: int, subtree: Subtree) -> bytes:
    return _fold([subtree(part_end, level) for part_end, level in _perfect_parts(start, end)])


def _fold(peaks: list[bytes]) -> bytes:
    root = peaks[-1]
    for peak in peaks[-2::-1]:
        root = sha256(b"\x01" + peak + root).digest()
    return root
