"""The authority service: it keeps the signing key in memory and decides each command itself."""
