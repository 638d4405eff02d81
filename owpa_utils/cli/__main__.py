import sys

from owpa_utils.cli import main

sys.exit(main())
