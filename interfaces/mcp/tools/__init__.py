"""Each module here is a group of tools, which it lists as `TOOLS`."""
