import click

from stateledger.eventstore.values import printable

from ..settings import Settings, subcommand, subgroup

command = subgroup("repo", "Track a Git repository, or show its trusted commit.")


@subcommand("track", writes=True, group=command)
@click.argument("path")
def track(settings: Settings, path: str) -> None:
    """Trust a repository's current commit, and create refs/stateledger/trusted.

    From then on, only `changeset apply` moves the trusted commit. If the repository is moved,
    run this again with its new place.
    """
    from stateledger.services.repository import track_repository

    with settings.open() as ledger:
        result = track_repository(ledger, path)
    text = f"Tracking {printable(result['path'])}\n{result['ref']} is {result['commit']}"
    settings.print(result, text)


@subcommand("status", group=command)
def status(settings: Settings) -> None:
    """Show the trusted commit, and whether the ref points to it."""
    from stateledger.services.repository import repository_status

    with settings.open(readonly=True) as ledger:
        result = repository_status(ledger)
    lines = [f"Tracking {printable(result['path'])}", f"Trusted commit: {result['commit']}"]
    settings.print(result, "\n".join([*lines, result["problem"] or f"{result['ref']} matches"]))
