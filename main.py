"""Command line of a checkout: `python main.py --help`. Installed, the same is `cxr-jax`."""

from cxr_jax.cli import main

if __name__ == "__main__":
    main()
