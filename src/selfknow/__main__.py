"""`python -m selfknow`, and with it `accelerate launch -m selfknow`."""

import sys

from selfknow.cli.main import main

if __name__ == "__main__":  # vLLM's processes import this module
    sys.exit(main())
