"""Fetches the pretrained models that the tests use into the Hugging Face cache.

Files are asked for by name, as the package does, since not every mirror can list a model's files.
"""

from huggingface_hub import hf_hub_download

from cxr_jax.encoders.weights import PREPROCESSOR, REVISIONS, WEIGHTS_FILE
from cxr_jax.findings.chexbert import BERT

TOKENIZER = ("tokenizer.json", "tokenizer_config.json")
OTHER_FILES = {
    "facebook/dinov2-small": (PREPROCESSOR,),
    "timm/resnet50.a1_in1k": (),
    "timm/vgg16.tv_in1k": (),
    "HuggingFaceTB/SmolLM2-135M-Instruct": TOKENIZER,
    "distilbert/distilgpt2": TOKENIZER,
    BERT: TOKENIZER,
}

if __name__ == "__main__":
    for name, others in OTHER_FILES.items():
        for file in (WEIGHTS_FILE, "config.json", *others):
            hf_hub_download(name, file, revision=REVISIONS.get(name))
