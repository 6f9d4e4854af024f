"""`python -m edgenode`."""

from edgenode.cli.main import main

main()
