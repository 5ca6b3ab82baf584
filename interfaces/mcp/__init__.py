"""The MCP server: `stateledger mcp`."""
