"""`python -m edgenode.watch FOLDER`: a node's cameras, run by its daemon."""

import sys

from edgenode.errors import EdgenodeError
from edgenode.node.subprocess_start import start_as_subprocess, tell_problems
from edgenode.watch.process import watch_all

try:
    folder, settings = start_as_subprocess()
    watch_all(folder, settings.watch, tell_problems)
except (EdgenodeError, OSError) as error:
    sys.exit(f"Error: {error}")
