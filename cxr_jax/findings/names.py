"""Lists the findings, and matches them with the names that sources and users give them."""

import functools
import re
import unicodedata
from collections.abc import Sequence

from cxr_jax.base.messages import InputError, suggestion
from cxr_jax.findings.terms import known_as

GROUPS = (
    "cardiomegaly",
    "opacity",
    "atelectasis",
    "effusion",
    "edema",
    "emphysema",
    "low_volume",
    "nodule",
    "degenerative",
    "aorta",
    "device",
)

# The labeler knows these too, and none is part of a group. Further sources may label them.
FURTHER = ("pneumothorax", "pleural_thickening", "fracture")

NO_FINDING = "No Finding"
SUPPORT_DEVICES = "Support Devices"

# CheXpert's observations, spelt and ordered as the columns of MIMIC-CXR's label table.
OBSERVATIONS = (
    "Atelectasis",
    "Cardiomegaly",
    "Consolidation",
    "Edema",
    "Enlarged Cardiomediastinum",
    "Fracture",
    "Lung Lesion",
    "Lung Opacity",
    NO_FINDING,
    "Pleural Effusion",
    "Pleural Other",
    "Pneumonia",
    "Pneumothorax",
    SUPPORT_DEVICES,
)

KNOWN = (*GROUPS, *FURTHER)
MAX_FINDINGS = 200
MAX_NAME = 60  # characters

# These two observations are groups under another name.
_GROUP_OF = {"Lung Opacity": "opacity", SUPPORT_DEVICES: "device"}
# Narrower labels that count for a finding, and that can also be findings of their own.
_PARTS = {
    "opacity": ("infiltration", "infiltrate", "consolidation", "pneumonia"),
    "infiltration": ("infiltrate",),
    "nodule": ("mass", "lung lesion"),
    "lung_lesion": ("nodule", "mass"),
    "pleural_other": ("pleural thickening",),
}


def parse_findings(text: str) -> tuple[str, ...]:
    """Returns the findings in `data.findings`, each once and by its own name."""
    names = {own_name(given): given.strip() for given in text.split(",") if given.strip()}
    for name, given in names.items():
        if not (name[:1].isalpha() and len(name) <= MAX_NAME and re.fullmatch(r"[\w /-]+", given)):
            raise InputError(
                f"data.findings: {given[:80]!r} is not a name. Give names such as chest_tube, of "
                f"up to {MAX_NAME} letters, digits and underscores, and join them by commas."
            )
    if len(names) > MAX_FINDINGS:
        raise InputError(
            f"data.findings: it names {len(names):,} findings. Give at most {MAX_FINDINGS}."
        )
    return tuple(names)


@functools.lru_cache(maxsize=4096)
def own_name(spelling: str) -> str:
    """Returns `effusion` for "Pleural Effusions", and `chest_drain` for "Chest drain"."""
    name = re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", spelling).casefold()).strip("_")
    return next((known for known in KNOWN if is_same(known, name)), name)


def is_same(one: str, other: str) -> bool:
    """Returns whether two names are spellings or synonyms of one finding."""
    return _key(one) == _key(other)


@functools.lru_cache(maxsize=2**14)
def counts_for(name: str, label: str) -> bool:
    """Returns whether a source's label, if it is present, makes the finding `name` present."""
    parts = (part for whole, own in _PARTS.items() if is_same(whole, name) for part in own)
    return any(is_same(each, label) for each in (name, *parts))


@functools.lru_cache(maxsize=4096)
def _key(spelling: str) -> str:
    text = unicodedata.normalize("NFKC", spelling)
    name = known_as(text) or text
    return re.sub(r"[\W_]+", "", _GROUP_OF.get(name, name).casefold()).removesuffix("s")


def for_each_finding(setting: str, value: float | str, names: Sequence[str]) -> dict[str, float]:
    """Returns the value, between 0 and 1, of each finding that the setting covers."""
    spellings, own, others = {own_name(name): name for name in names}, {}, {}
    for name, share in parse_shares(setting, value).items():
        if not name:
            others = dict.fromkeys(names, share)
        elif own_name(name) in spellings:
            own[spellings[own_name(name)]] = share
        else:
            raise InputError(
                f"{setting}: the model has no finding {name!r}.{suggestion(name, names)} "
                f"It has: {', '.join(names)}"
            )
    return others | own


def parse_shares(setting: str, value: float | str) -> dict[str, float]:
    """Returns the values by the names as given. The value for all others has the empty name."""
    shares = {}
    for item in str(value).split(","):
        name, _, number = (part.strip() for part in item.replace(":", "=").rpartition("="))
        try:
            share = float(number)
        except ValueError:
            share = -1
        if name in shares or not 0 < share < 1:
            raise InputError(
                f"{setting} is {value!s:.60}; it must be above 0 and below 1, as in 0.7, or have "
                "one such value for each finding, as in effusion=0.8,cardiomegaly=0.6"
            )
        shares[name] = share
    return shares
