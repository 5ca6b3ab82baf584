from pathlib import Path

import click

from stateledger.eventstore.extras import require_extra

from ..prompts import providers_option
from ..settings import Settings, subcommand


@subcommand("mcp", writes=True)
@click.option("--read-only", is_flag=True, help="Offer no tool that writes.")
@providers_option
def command(settings: Settings, read_only: bool, providers: Path | None) -> None:
    """Serve the ledger to an agent, by MCP over stdio.

    It acts as agent unless it is started with --role controller or --control-token-stdin. With
    --config and no --source, it serves every source. With --providers, it also offers jobs.
    """
    require_extra("mcp", "the MCP server")
    from stateledger.services.jobs.registry import load_providers

    from ...mcp.access import Access

    context: click.Context | None = click.get_current_context()
    chose_role = False
    while context is not None:
        given = context.get_parameter_source("role") is click.core.ParameterSource.COMMANDLINE
        chose_role, context = chose_role or given, context.parent
    token = settings.controller_token
    role = settings.role if chose_role or token else "agent"
    named = load_providers(providers) if providers else None
    with Access(
        settings.sources, role, settings.actor, read_only=read_only, token=token, providers=named
    ) as access:
        from ...mcp.server import serve  # The SDK is slow to load, so a missing ledger goes first.

        serve(access)
