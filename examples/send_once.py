"""Send one message, however often this is run and wherever it is killed.

stateledger init && python examples/send_once.py
"""

from stateledger.engine import Ledger


def send(address: str) -> str:
    with open("outbox.txt", "a") as outbox:
        print(f"Welcome, {address}", file=outbox)
    return f"sent to {address}"


with Ledger.open(".stateledger") as ledger:
    print(ledger.once("welcome-ann", send, "ann@example.com"))
