from importlib.util import find_spec

import click

from stateledger.engine import Unavailable

from ..settings import Settings, subcommand


@subcommand("mcp", writes=True)
@click.option("--read-only", is_flag=True, help="Offer no tool that writes.")
def command(settings: Settings, read_only: bool) -> None:
    """Serve the ledger to an agent, by MCP over stdio.

    It acts as agent unless it is started with --role controller or --control-token-stdin. With
    --config and no --source, it serves every source.
    """
    # Version 2 of the SDK is the first to have this package.
    if find_spec("mcp") is None or find_spec("mcp_types") is None:
        advice = "install it with: pip install --upgrade 'stateledger[mcp]'"
        raise Unavailable("missing_extra", f"this needs version 2 of the MCP SDK; {advice}")
    from ...mcp.access import Access

    context: click.Context | None = click.get_current_context()
    chose_role = False
    while context is not None:
        given = context.get_parameter_source("role") is click.core.ParameterSource.COMMANDLINE
        chose_role, context = chose_role or given, context.parent
    token = settings.controller_token
    role = settings.role if chose_role or token else "agent"
    with Access(settings.sources, role, settings.actor, read_only=read_only, token=token) as access:
        from ...mcp.server import serve  # The SDK is slow to load, so a missing ledger goes first.

        serve(access)
