"""Which findings are acute: those that keep a study from being cleared."""

from cxr_jax.findings.names import NO_FINDING
from cxr_jax.findings.terms import chest_part, known_as

PNEUMOTHORAX = "pneumothorax"
_NOT_ACUTE = {
    *("cardiomegaly", "emphysema", "low_volume", "nodule", "degenerative", "aorta"),
    *("pleural_thickening", "Pleural Other", "Enlarged Cardiomediastinum", NO_FINDING),
}


def is_acute(name: str) -> bool:
    """Whether a finding is acute. A user's own may be anything, so it is, unless it is a device."""
    return known_as(name) not in _NOT_ACUTE and chest_part(name) != "devices"
