"""The careful report's words for each finding, and the order of their urgency."""

import dataclasses
import functools

from cxr_jax.findings.labeler import asserted
from cxr_jax.findings.names import SUPPORT_DEVICES
from cxr_jax.findings.terms import is_acute, known_as, term


@dataclasses.dataclass(frozen=True)
class Phrase:
    """The words that assert a finding. They offer all that its label covers as alternatives."""

    noun: str  # follows "there is"
    clause: tuple[str, str, str] | None = None  # a subject, a verb and a state, to use instead
    narrow: str = ""  # the noun to use where one of its alternatives is a finding of its own


# The most urgent come first. After "there may be", a noun that began with "low" or "degenerative"
# would read as a new and certain statement.
_PHRASES = {
    "pneumothorax": Phrase("a pneumothorax"),
    "edema": Phrase("pulmonary congestion or edema"),
    "Pneumonia": Phrase("pneumonia"),
    "Consolidation": Phrase("consolidation"),
    "effusion": Phrase("a pleural effusion"),
    "opacity": Phrase("airspace opacity"),
    "Lung Opacity": Phrase("lung opacity"),
    "mass": Phrase("a mass"),
    "Lung Lesion": Phrase("a lung nodule or mass", narrow="a lung nodule"),
    "fracture": Phrase("a fracture"),
    "atelectasis": Phrase("atelectasis"),
    "Enlarged Cardiomediastinum": Phrase(
        "mediastinal widening", ("the mediastinum", "is", "widened")
    ),
    "nodule": Phrase("a nodule, granuloma or mass", narrow="a lung nodule"),
    "cardiomegaly": Phrase("cardiomegaly", ("the heart", "is", "enlarged")),
    "emphysema": Phrase(
        "hyperinflation or emphysema", ("the lungs", "are", "hyperinflated or emphysematous")
    ),
    "pleural_thickening": Phrase("pleural thickening"),
    "Pleural Other": Phrase("pleural scarring or thickening"),
    "endotracheal_tube": Phrase("an endotracheal tube"),
    "chest_tube": Phrase("a chest tube"),
    "central_line": Phrase("a central venous catheter"),
    "enteric_tube": Phrase("an enteric tube"),
    "pacemaker": Phrase("a pacemaker or defibrillator"),
    SUPPORT_DEVICES: Phrase("a support device"),
    "device": Phrase("a medical device or surgical material"),
    "low_volume": Phrase("reduced lung volumes", ("lung volumes", "are", "low")),
    "aorta": Phrase(
        "aortic tortuosity or calcification", ("the aorta", "is", "tortuous or calcified")
    ),
    "degenerative": Phrase("bony degenerative change"),
}
_RANKS = {name: rank for rank, name in enumerate(_PHRASES)}


@functools.lru_cache(4096)
def phrase(name: str, names: tuple[str, ...] = ()) -> Phrase:
    """Returns words that assert the finding, and no other of `names` that it does not imply."""
    # A user's own finding may be a plural or need an article, and "evidence of" suits both.
    plainest = f"evidence of {term(name)}"
    usual = _PHRASES.get(known_as(name) or "", Phrase(plainest))
    words = f"There is {usual.noun} and {' '.join(usual.clause or ())}."
    is_exact = asserted(words, names) <= implied(name, names)
    return usual if is_exact else Phrase(usual.narrow or plainest)


@functools.lru_cache(4096)
def implied(name: str, names: tuple[str, ...]) -> frozenset[str]:
    """Returns the finding and any of `names` that it is a kind of, as a chest tube is a device."""
    return asserted(f"There is {term(name)}.", names) | {name}


def rank(name: str) -> tuple[bool, int]:
    """Returns a sort key that puts acute findings first, and a user's own after the built-in."""
    return not is_acute(name), _RANKS.get(known_as(name) or "", len(_RANKS))
