"""What ./dev runs: python -m lab COMMAND [ARGUMENT ...]."""

import importlib
import sys

from .toolbox import Unavailable

if __name__ == "__main__":
    command = importlib.import_module(f"lab.{sys.argv.pop(1).replace('-', '_')}")
    try:
        sys.exit(command.main())
    except Unavailable as error:
        sys.exit(f"Cannot run: {error}.")
    except KeyboardInterrupt:
        sys.exit(130)
