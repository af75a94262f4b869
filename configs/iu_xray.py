"""IU X-Ray, downloaded from Open-i unless `data.source` names a copy.

python main.py --config=configs/iu_xray.py[:SYSTEM]
"""

from cxr_jax.config import DEFAULT_SYSTEM, ConfigDict, base_config


def get_config(system: str = DEFAULT_SYSTEM) -> ConfigDict:
    return base_config("iu_xray", system)
