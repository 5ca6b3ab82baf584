"""Records, their chain and Merkle tree, signed checkpoints and private content, on LMDB.

This package knows no machine. Programs reach it through `stateledger.engine`.
"""

__all__: list[str] = []
