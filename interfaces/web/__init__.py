"""The console: read-only pages about a ledger, for a browser on the same machine."""
