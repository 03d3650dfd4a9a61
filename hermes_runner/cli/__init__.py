"""The command line: a thin client of `Runner`. Each module in `commands` is one command."""
