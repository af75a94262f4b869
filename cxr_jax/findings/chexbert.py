"""Labels reports with CheXbert (Smit et al., 2020), and keeps its labels on disk."""

import contextlib
import functools
import hashlib
import importlib.util
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from cxr_jax.base.hub import hub_errors
from cxr_jax.base.messages import InputError, progress
from cxr_jax.base.storage import cache_dir, file_sha256
from cxr_jax.findings.labeler import RULES_NAME, Status, label
from cxr_jax.findings.names import NO_FINDING, SUPPORT_DEVICES
from cxr_jax.findings.terms import known_as
from cxr_jax.text.markup import plain_text

HUB_MODEL, HUB_FILE = "StanfordAIMI/RRG_scorers", "chexbert.pth"
BERT, TOKENIZER_FILE = "google-bert/bert-base-uncased", "tokenizer.json"
HEADS = (
    "Enlarged Cardiomediastinum",
    "Cardiomegaly",
    "Lung Opacity",
    "Lung Lesion",
    "Edema",
    "Consolidation",
    "Pneumonia",
    "Atelectasis",
    "Pneumothorax",
    "Pleural Effusion",
    "Pleural Other",
    "Fracture",
    SUPPORT_DEVICES,
    NO_FINDING,
)
POSITIVE, UNCERTAIN = 1, 3  # of a head's classes; the others are blank (0) and negative (2)
# The observations that make up each finding. `nodule` and `device` are left to the rules, since
# they take in granulomas and surgical hardware, which CheXbert's observations do not.
_OBSERVATIONS_OF = {known_as(name) or name: (name,) for name in HEADS} | {
    "opacity": ("Lung Opacity", "Consolidation", "Pneumonia"),
    "pleural_thickening": ("Pleural Other",),
}
CLASSES = (4,) * 13 + (2,)  # of each head; No Finding is only blank or positive
BATCH_SIZE, MAX_TOKENS = 16, 512
HEAD_WIDTH = 64  # of attention, in BERTs of every size


class CheXbert:
    """A labeler that leaves to the rules the findings that CheXbert has no observation for."""

    def __init__(self, checkpoint: Path) -> None:
        self._checkpoint = checkpoint
        digest = _digest(checkpoint.resolve(), checkpoint.stat().st_mtime_ns)
        self.name = f"chexbert-{digest[:8]}+{RULES_NAME}"
        self._cache = cache_dir("labels") / f"chexbert-{digest[:16]}.sqlite"
        if not self._cache.exists():  # a file that has never labelled is checked before long work
            _network(checkpoint, self.name)

    def label(self, texts: Sequence[str], names: Sequence[str]) -> list[dict[str, Status]]:
        heads = {name: _heads_of(name) for name in names}
        rest = [label(text, [name for name in names if not heads[name]]) for text in texts]
        return [
            {name: _status(classes, heads[name]) if heads[name] else other[name] for name in names}
            for classes, other in zip(self.classes(texts), rest, strict=True)
        ]

    def classes(self, texts: Sequence[str]) -> list[bytes]:
        """Returns, for each text, the class that each of the `HEADS` chose."""
        texts = [" ".join(plain_text(text).split()) for text in texts]
        with self._open_cache() as cache:
            known: dict[str, bytes] = {}
            for text in set(texts):
                query = cache.execute("SELECT classes FROM labels WHERE key = ?", [_key(text)])
                known.update((text, classes) for (classes,) in query)
            new = sorted(set(texts) - known.keys(), key=lambda text: (len(text), text))
            batches = [new[at : at + BATCH_SIZE] for at in range(0, len(new), BATCH_SIZE)]
            for batch in progress(batches, "Labelling with CheXbert", disable=len(batches) < 2):
                found = _network(self._checkpoint, self.name).classify(batch)
                known.update(zip(batch, found, strict=True))
                with cache:  # each batch is kept, so a stopped job goes on from there
                    rows = zip(map(_key, batch), found, strict=True)
                    cache.executemany("INSERT OR REPLACE INTO labels VALUES (?, ?)", rows)
        return [known[text] for text in texts]

    @contextlib.contextmanager
    def _open_cache(self) -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(sqlite3.connect(self._cache, timeout=60)) as cache:
                cache.execute("CREATE TABLE IF NOT EXISTS labels (key BLOB PRIMARY KEY, classes)")
                yield cache
        except sqlite3.Error as error:
            raise InputError(
                f"{self._cache}: {error}. It is a cache of labels, and may be deleted."
            ) from error


def open_chexbert(file: str) -> CheXbert:
    """Opens a local checkpoint, or the hub's if `file` is empty."""
    if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
        raise InputError("CheXbert needs the chexbert extra: pip install 'cxr-jax[chexbert]'")
    advice = f"With a copy of its {HUB_FILE}, name the labeler as chexbert:FILE."
    checkpoint = Path(file).expanduser() if file else _download(HUB_MODEL, HUB_FILE, advice)
    if not checkpoint.is_file():
        raise InputError(f"{checkpoint}: no such file. The labeler needs CheXbert's {HUB_FILE}.")
    return CheXbert(checkpoint)


def _download(model: str, file: str, advice: str) -> Path:
    import huggingface_hub as hub  # slow to import

    with hub_errors(model, advice):
        found = hub.try_to_load_from_cache(model, file)
        return Path(found if isinstance(found, str) else hub.hf_hub_download(model, file))


@functools.cache
def _digest(checkpoint: Path, modified: int) -> str:
    """Hashes the file, which is large, again only if it has been `modified`."""
    return file_sha256(checkpoint)


class Network:
    """Runs BERT, and a linear head for each observation. Cached labels need no PyTorch."""

    def __init__(self, checkpoint: Path) -> None:
        import torch
        from tokenizers import Tokenizer
        from transformers import BertConfig, BertModel

        try:
            saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged file raises nearly anything
            raise InputError(
                f"{checkpoint}: not a whole PyTorch file of plain tensors ({type(error).__name__})"
            ) from error
        advice = f"CheXbert needs its {TOKENIZER_FILE}, which may be copied into the hub's cache."
        self.tokenizer = Tokenizer.from_file(str(_download(BERT, TOKENIZER_FILE, advice)))
        self.tokenizer.enable_truncation(MAX_TOKENS)  # which keeps the closing [SEP]
        self.tokenizer.enable_padding()
        try:
            tensors = {k.removeprefix("module."): v for k, v in saved["model_state_dict"].items()}
            hidden, width = tensors["bert.encoder.layer.0.intermediate.dense.weight"].shape
            config = BertConfig(
                vocab_size=self.tokenizer.get_vocab_size(),
                hidden_size=width,
                num_attention_heads=width // HEAD_WIDTH,
                num_hidden_layers=sum(name.endswith("self.query.weight") for name in tensors),
                intermediate_size=hidden,
            )
            self.bert = BertModel(config, add_pooling_layer=False)
            self.heads = torch.nn.ModuleList(torch.nn.Linear(width, n) for n in CLASSES)
            model = torch.nn.ModuleDict({"bert": self.bert, "linear_heads": self.heads})
            model.load_state_dict({name: tensors[name] for name in model.state_dict()})
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            raise InputError(f"{checkpoint}: not a CheXbert checkpoint ({cause})") from error
        model.eval().requires_grad_(False).to("cuda" if torch.cuda.is_available() else "cpu")

    def classify(self, texts: Sequence[str]) -> list[bytes]:
        """Returns, for each text, the likeliest class of each head."""
        import torch

        rows = [(text.ids, text.attention_mask) for text in self.tokenizer.encode_batch(texts)]
        ids, mask = torch.tensor(rows, device=self.bert.device).unbind(1)
        first = self.bert(ids, attention_mask=mask).last_hidden_state[:, 0]
        return [
            *map(bytes, torch.stack([head(first).argmax(1) for head in self.heads], 1).tolist())
        ]


@functools.lru_cache(1)
def _network(checkpoint: Path, name: str) -> Network:
    """Loads the network. `name` has the file's hash, so that a changed file is read again."""
    return Network(checkpoint)


def _key(text: str) -> bytes:
    """Hashes a text, so that the cache holds no report."""
    return hashlib.sha256(text.encode()).digest()


def _heads_of(finding: str) -> list[int]:
    return list(map(HEADS.index, _OBSERVATIONS_OF.get(known_as(finding) or finding, ())))


def _status(classes: bytes, heads: Sequence[int]) -> Status:
    chosen = {classes[head] for head in heads}
    if POSITIVE in chosen:
        return Status.PRESENT
    return Status.UNCERTAIN if UNCERTAIN in chosen else Status.ABSENT
