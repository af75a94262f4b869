"""The names that sources and users give to findings, and the one name that each goes by here."""

import functools
import re
import unicodedata

from cxr_jax.base.errors import InputError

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

# Other words for the same thing.
_SPELLINGS = {
    "cardiomegaly": ("enlarged heart",),
    "opacity": ("lung opacity", "opacities", "airspace opacity"),
    "effusion": ("pleural effusion",),
    "edema": ("oedema", "pulmonary edema", "pulmonary oedema"),
    "low_volume": ("low lung volume",),
    "nodule": ("lung nodule", "pulmonary nodule", "nodule/mass", "nodule or mass"),
    "degenerative": ("degenerative change",),
    "device": ("support device",),
    "pneumothorax": ("ptx",),
    "infiltration": ("infiltrate",),
    "no_finding": (),
}
# Narrower labels that count for a finding, and that can also be findings of their own.
_PARTS = {
    "opacity": ("infiltration", "consolidation", "pneumonia"),
    "nodule": ("mass", "lung lesion"),
    "lung_lesion": ("nodule", "mass"),
    "pleural_other": ("pleural thickening",),
}


def parse_findings(text: str) -> tuple[str, ...]:
    """The findings in `data.findings`, each once and by its own name."""
    names = {own_name(given): given.strip() for given in text.split(",") if given.strip()}
    for name, given in names.items():
        if not (name[:1].isalpha() and len(name) <= MAX_NAME and re.fullmatch(r"[\w /-]+", given)):
            raise InputError(
                f"data.findings: {given[:80]!r} is not a name. Give names such as chest_tube, of "
                f"up to {MAX_NAME} letters, digits and underscores, and join them by commas"
            )
    if len(names) > MAX_FINDINGS:
        raise InputError(f"data.findings: names {len(names):,} findings, over {MAX_FINDINGS}")
    return tuple(names)


@functools.lru_cache(maxsize=4096)
def own_name(spelling: str) -> str:
    """`effusion` for "Pleural Effusions", and `chest_tube` for "Chest tube"."""
    name = re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", spelling).casefold()).strip("_")
    return _OWN_NAMES.get(_letters(name).removesuffix("s"), name)


@functools.lru_cache(maxsize=2**14)
def counts_for(name: str, label: str) -> bool:
    """Whether a source's label, if it is present, makes the finding `name` present."""
    return _letters(own_name(label)) in map(_letters, (name, *_PARTS.get(name, ())))


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", name)


_OWN_NAMES = {
    _letters(spelling).removesuffix("s"): name
    for name in (*KNOWN, *_SPELLINGS)
    for spelling in (name, *_SPELLINGS.get(name, ()))
}
