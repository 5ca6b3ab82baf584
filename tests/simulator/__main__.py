import os
import signal
import sys
import time
from typing import Any

import click

from . import report
from .checks import CHECKS
from .drivers import THEMES
from .faults import FAULTS
from .linux import Unsupported
from .plan import Plan
from .plants import PLANTS
from .run import Run

_FAILED, _UNSUPPORTED = 1, 3
_PROGRESS_EVERY_S = 30


@click.command(context_settings={"show_default": True})
@click.option("--faults", type=click.IntRange(1), default=1000, help="How many.")
@click.option("--seed", type=int, help="By default a random one.")
@click.option("--jobs", type=click.IntRange(1), default=1, help="How many rounds to play at once.")
@click.option(
    "--minutes", type=click.FloatRange(0, min_open=True), help="Begin no round after this long."
)
@click.option(
    "--max-failures", type=click.IntRange(1), default=50, help="Stop at this many failed rounds."
)
@click.option("--until", type=click.Choice(CHECKS), help="Stop once this check has failed.")
@click.option("--theme", type=click.Choice(list(THEMES)), help="Only this work.")
@click.option("--kind", type=click.Choice([kind.name for kind in FAULTS]), help="Only this fault.")
@click.option("--round", type=click.IntRange(0), help="Repeat this round of the seed.")
@click.option("--plant", type=click.Choice(list(PLANTS)), help="Put this bug into the workers.")
@click.option("--mount/--no-mount", default=True, help="Use a tmpfs, if this user may mount one.")
def main(seed: int | None, **options: Any) -> None:
    """Drive every built-in machine through faults, and check the ledger after each."""
    plan = Plan(int.from_bytes(os.urandom(4)) if seed is None else seed, **options)
    run, began_s = Run(plan), time.monotonic()
    tally, shown_s = run.tally, began_s
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _say(f"seed {plan.seed}")
    try:
        for round in run.rounds():
            for failed in round.failures:
                _say(*report.failure(plan, failed))
            if time.monotonic() >= shown_s + _PROGRESS_EVERY_S:
                shown_s = time.monotonic()
                _say(report.progress(plan, tally, shown_s - began_s))
    except Unsupported as error:
        _say(f"The simulator can't run here: {error}.")
        sys.exit(_UNSUPPORTED)
    _say(*report.summary(tally, run.abilities, time.monotonic() - began_s))
    if run.cut_short_by:
        _say(f"{run.cut_short_by} ended the run, of which {plan.faults:,} faults were asked.")
    if tally.failures:
        _say(f"{len(tally.failures):,} of {tally.rounds:,} rounds failed.")
        sys.exit(_FAILED)
    is_whole = not (plan.theme or plan.kind or plan.plant or run.cut_short_by)
    if is_whole and plan.round is None and plan.faults >= len(THEMES) and tally.undriven():
        _say(f"FAILED: nothing drove {', '.join(tally.undriven())}")
        sys.exit(_FAILED)
    _say("Every check held after every fault.")


def _say(*lines: str) -> None:
    print(*lines, sep="\n", flush=True)


main(prog_name="python -m simulator")
