"""R2Gen as published (Chen et al., 2020): ResNet-101 tuned end to end, with augmentation.

It has run only shrunk, and needs a GPU. Unlike the original, it never mirrors an image, its batch
statistics stay as published, and its learning rate falls along a cosine.

python main.py --config=configs/iu_xray_r2gen.py --config.data.split_file=annotation.json
"""

from cxr_jax.config import ConfigDict, base_config


def get_config(system: str = "r2gen") -> ConfigDict:
    config = base_config("iu_xray", system)
    config.data.protocol = "r2gen"
    config.data.augment = "standard"
    config.encoder.name = "resnet"
    config.encoder.weights = "timm/resnet101.tv_in1k"
    config.encoder.finetune_blocks = 33  # all of them
    config.train.schedule = "cosine"
    config.train.encoder_rate_scale = 0.5  # 5e-5, where the decoder has 1e-4
    return config
