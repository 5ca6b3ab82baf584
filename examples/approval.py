"""An asyncio orchestrator: deploy a release if a person approves it in time.

    stateledger init && python examples/approval.py v1.4 600
    stateledger fire deploy v1.4 approve        # from another terminal

Kill it at any point and run it again: it goes on from there, with the same deadline.
"""

import asyncio
import sys
from pathlib import Path

from stateledger.engine import AsyncLedger, Machine


async def deploy(release: str) -> None:
    print(f"deploying {release}", flush=True)


async def main(release: str, patience_s: int) -> None:
    async with AsyncLedger.open(".stateledger") as ledger, ledger.run_timers():
        await ledger.declare(Machine.load(Path(__file__).with_name("deploy.toml")))
        if not await ledger.find("deploy", release):
            await ledger.start("deploy", release, {"patience_s": patience_s})
        print(f"to approve: stateledger fire deploy {release} approve", flush=True)
        request = await ledger.wait("deploy", release, ["approved", "expired", "done"])
        if request.state == "approved":
            await ledger.once(f"deploy-{release}", deploy, release)
            request = await ledger.fire("deploy", release, "finish")
        print(request.state)


asyncio.run(main(sys.argv[1], int(sys.argv[2])))
