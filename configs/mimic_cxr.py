"""MIMIC-CXR-JPG with its official split. The data is credentialed: fetch it from PhysioNet.

python main.py --config=configs/mimic_cxr.py[:SYSTEM] --config.data.source=FOLDER
"""

from cxr_jax.config import DEFAULT_SYSTEM, ConfigDict, base_config


def get_config(system: str = DEFAULT_SYSTEM) -> ConfigDict:
    return base_config("mimic_cxr", system)
