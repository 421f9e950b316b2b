"""The command line. `parser` declares the commands, and each has a module with a `run`."""
