"""`python -m rmlop_dask` is the `rmlop` command."""

from .cli import main

if __name__ == "__main__":
    main()
