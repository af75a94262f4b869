"""Which findings are acute: those that keep a study from being cleared."""

from cxr_jax.findings.names import NO_FINDING
from cxr_jax.findings.terms import chest_part, known_as

PNEUMOTHORAX = "pneumothorax"
# The built-in ones. CheXpert's observations that mean the same are acute too.
ACUTE = (PNEUMOTHORAX, "effusion", "edema", "opacity", "atelectasis", "mass", "fracture")
_NOT_ACUTE = {
    *("cardiomegaly", "emphysema", "low_volume", "nodule", "degenerative", "aorta"),
    *("pleural_thickening", "Pleural Other", "Enlarged Cardiomediastinum", NO_FINDING),
}


def is_acute(name: str) -> bool:
    """Returns whether a finding is acute. A user's own is, unless it is a device."""
    return known_as(name) not in _NOT_ACUTE and chest_part(name) != "devices"
