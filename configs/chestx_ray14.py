"""The ChestX-ray14 benchmark (Wang et al., 2017): its 14 labels, on its official split.

Labels tune all of a ResNet-50, and metrics.json gives each label's AUC and their mean. It has run
only shrunk, and needs a GPU. The folder is as configs/iu_xray_nih.py describes, and must also hold
train_val_list.txt and test_list.txt.

python main.py --config=configs/chestx_ray14.py --config.data.source=FOLDER
"""

from cxr_jax.config import ConfigDict, base_config


def get_config(system: str = "grounded") -> ConfigDict:
    config = base_config("chestx_ray14", system)
    config.data.augment = "standard"
    config.encoder.name = "resnet"
    config.encoder.weights = "timm/resnet50.a1_in1k"
    config.encoder.finetune_blocks = 16  # all of them
    config.classifier.epochs = 10
    config.classifier.batch_size = 64
    return config
