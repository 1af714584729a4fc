"""The console entry point."""

import sys

from .cli import main
from .cli.startup import optimize_imports


def run_console() -> int:
    return main(import_context=optimize_imports)


if __name__ == "__main__":
    sys.exit(run_console())
