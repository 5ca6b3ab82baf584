"""One module for each command. It is named for the command, and holds it as `command`."""
