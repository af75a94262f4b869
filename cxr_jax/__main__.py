"""Makes `python -m cxr_jax` the same as `cxr-jax`."""

from cxr_jax.cli import main

if __name__ == "__main__":
    main()
