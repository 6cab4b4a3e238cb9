"""`python -m selfknow`, and with it `accelerate launch -m selfknow`."""

import sys

from selfknow.cli.main import main

sys.exit(main())
