import sys

from sors_proxy.cli import main

sys.exit(main())
