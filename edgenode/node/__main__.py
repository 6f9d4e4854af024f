"""`python -m edgenode.node FOLDER`: the daemon without the command line's imports."""

import os
import sys

# A node's arrays are tiny, and each idle BLAS thread costs memory.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from edgenode.cluster.folder import Folder
from edgenode.errors import EdgenodeError
from edgenode.node import daemon

try:
    daemon.run(Folder(*sys.argv[1:2]))
except (EdgenodeError, OSError) as error:
    sys.exit(f"Error: {error}")
