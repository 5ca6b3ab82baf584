"""Check an export's chain, root and signature, from specs/format.md alone.

    python check_export.py        # in the export's directory; reads the genesis key from its input

For a fork, give the key of its last fork record instead.
It shares no code with stateledger. It does not replay the rules: `stateledger verify` does.
"""

import base64
import hashlib
import json

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey


def require(holds, problem):
    if not holds:
        raise SystemExit(f"FAILED: {problem}")


def sha256(data):
    return hashlib.sha256(data).digest()


def is_signed(key, message, signature):
    public = base64.b64decode(key.split("+", 2)[2])[1:]
    try:
        Ed25519PublicKey.from_public_bytes(public).verify(signature, message)
    except InvalidSignature:
        return False
    return True


def tree_root(leaves):
    if len(leaves) == 1:
        return leaves[0]
    split = 1 << ((len(leaves) - 1).bit_length() - 1)
    return sha256(b"\x01" + tree_root(leaves[:split]) + tree_root(leaves[split:]))


def check(trusted):
    leaves, prev, key, first_key = [], "0" * 64, None, None
    with open("events.jsonl", "rb") as lines:
        for seq, line in enumerate(lines):
            stored = line.removesuffix(b"\n")
            record = json.loads(stored)
            require(
                (record["seq"], record["prev"]) == (seq, prev), f"broken link into record {seq}"
            )
            if seq == 0 or (record["machine"], record["trigger"]) == ("_ledger", "fork"):
                key = first_key = record["data"]["key"]
            elif (record["machine"], record["trigger"]) == ("_ledger", "rotate"):
                new_key, signature = record["data"]["key"], record["data"]["signature"]
                statement = f"stateledger/rotate/v1\n{seq}\n{prev}\n{new_key}\n".encode()
                is_handed_over = is_signed(key, statement, base64.b64decode(signature))
                require(is_handed_over, f"the old key did not sign the rotation in record {seq}")
                key = new_key
            leaves.append(sha256(b"\x00" + stored))
            prev = leaves[-1].hex()
    require(leaves, "there are no records")
    require(first_key == trusted, "this is not the ledger's genesis key, or that of its last fork")

    origin, key_id, _ = key.split("+", 2)
    root = base64.b64encode(tree_root(leaves)).decode()
    with open("checkpoint", encoding="utf-8-sig") as file:
        text, _, signatures = file.read().rstrip().rpartition("\n\n")
    require(text == f"{origin}\n{len(leaves)}\n{root}", "the checkpoint is not of these records")
    own = [line for line in signatures.split("\n") if line.startswith(f"\u2014 {origin} ")]
    blobs = [base64.b64decode(line.split(" ", 2)[2]) for line in own]
    found = [is_signed(key, f"{text}\n".encode(), b[4:]) for b in blobs if b[:4].hex() == key_id]
    require(found and all(found), "the checkpoint is not signed by the current key")
    return f"OK: {len(leaves)} records, root {root}"


if __name__ == "__main__":
    try:
        print(check(input().strip("\ufeff \t\r")))
    except (OSError, EOFError, ValueError, LookupError, TypeError, AttributeError) as error:
        require(False, f"the export or the key is malformed: {error!r}")
