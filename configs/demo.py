"""The whole job in small, offline, on drawn chest phantoms. The data is synthetic.

python main.py --config=configs/demo.py[:SYSTEM]
"""

from cxr_jax.config import DEFAULT_SYSTEM, ConfigDict, base_config
from cxr_jax.models.decoders import get_system


def get_config(system: str = DEFAULT_SYSTEM) -> ConfigDict:
    config = base_config("phantoms", system)
    config.data.phantoms = 1000
    config.encoder.name = "small"
    config.encoder.weights = "random"
    config.encoder.image_size = 64
    config.model.width = 64
    config.model.dropout = 0.1
    config.train.epochs = 20
    config.train.batch_size = 32
    config.train.learning_rate = 5e-3
    config.train.select = "val_loss"  # the text scores reach their ceiling early
    config.update_from_flattened_dict(get_system(system).demo)
    return config
