"""The `mcpd` command."""

import atexit
import gc
import sys

from mcpd.cli.resident import run_resident


def main() -> None:
    atexit.register(gc.freeze)  # or the interpreter visits every object on its way out
    if not run_resident(sys.argv[1:]):
        gc.set_threshold(100_000)  # a command is mostly imports, which make little garbage
        from mcpd.cli.app import run

        run()


if __name__ == "__main__":
    main()
