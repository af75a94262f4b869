"""The large recipe, for a GPU: RAD-DINO, a 1.7B language model, both contexts, CheXbert.

It has run only shrunk, on an invented tree, so its settings are untuned. See docs/lm.md.

python main.py --config=configs/mimic_cxr_lm.py --config.data.source=FOLDER
"""

from cxr_jax.config import ConfigDict, base_config

REVISION = "31b70e2e869a7173562077fd711b654946d38674"


def get_config(system: str = "lm") -> ConfigDict:
    config = base_config("mimic_cxr", system)
    config.data.section = "both"
    config.data.context = "indication,prior"
    config.data.labeler = "chexbert"
    config.encoder.name = "dinov2"
    config.encoder.weights = "microsoft/rad-dino"
    if system == "lm":
        config.model.weights = f"HuggingFaceTB/SmolLM2-1.7B-Instruct@{REVISION}"
        config.model.rank = 64
        config.model.width = 2048
        config.model.dropout = 0.1
        config.model.grid = 8
        config.model.max_tokens = 256
        config.model.finding_tokens = 24
        config.model.indication_tokens = 64
        config.model.prior_tokens = 192
        config.model.remat = True
    config.train.epochs = 3
    config.train.batch_size = 128
    config.train.accumulate = 4
    config.train.learning_rate = 3e-4
    config.train.warmup_steps = 200
    config.decode.batch_size = 32
    return config
