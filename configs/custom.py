"""Your own studies: a CSV of image paths and reports (see docs/data.md).

python main.py --config=configs/custom.py[:SYSTEM] --config.data.source=FILE.csv
"""

from cxr_jax.config import DEFAULT_SYSTEM, ConfigDict, base_config


def get_config(system: str = DEFAULT_SYSTEM) -> ConfigDict:
    return base_config("custom", system)
