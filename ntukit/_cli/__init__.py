"""The command line. `parser` declares the commands, and `main` finds and runs one."""
