"""`python -m cmgf`."""

from cmgf.cli import main

main()
