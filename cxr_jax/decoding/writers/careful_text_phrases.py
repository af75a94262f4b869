"""The careful report's words for each finding, and how urgent it is."""

import dataclasses
import enum
import functools

from cxr_jax.findings.names import SUPPORT_DEVICES
from cxr_jax.findings.terms import chest_part, known_as, term


class Urgency(enum.IntEnum):
    """Each is one item of the impression, in this order."""

    CRITICAL = 0
    ACUTE = 1
    NOTABLE = 2
    MINOR = 3


@dataclasses.dataclass(frozen=True)
class Phrase:
    """An assertion offers all that the label covers as alternatives, so that it claims no more."""

    noun: str  # follows "there is"
    urgency: Urgency = Urgency.NOTABLE
    clause: tuple[str, str, str] | None = None  # said instead among the findings
    denied: str = ""  # follows "no". By default it is the finding's term
    topic: str = ""  # follows "about", and has the same default


_CRITICAL, _ACUTE, _MINOR = Urgency.CRITICAL, Urgency.ACUTE, Urgency.MINOR
_WIDENING = "mediastinal widening"
# The most urgent first.
_PHRASES = {
    "pneumothorax": Phrase("a pneumothorax", _CRITICAL),
    "Enlarged Cardiomediastinum": Phrase(
        _WIDENING, _ACUTE, ("the mediastinum", "is", "widened"), topic=_WIDENING
    ),
    "edema": Phrase("pulmonary congestion or edema", _ACUTE),
    "Pneumonia": Phrase("pneumonia", _ACUTE),
    "Consolidation": Phrase("consolidation", _ACUTE),
    "effusion": Phrase("a pleural effusion", _ACUTE),
    "opacity": Phrase("airspace opacity", _ACUTE),
    "Lung Opacity": Phrase("lung opacity", _ACUTE, denied="lung opacity", topic="lung opacity"),
    "atelectasis": Phrase("atelectasis", _ACUTE),
    "fracture": Phrase("a fracture", _ACUTE, topic="fractures"),
    "mass": Phrase("a mass", topic="masses"),
    "Lung Lesion": Phrase("a lung nodule or mass", denied="nodule", topic="lung nodules"),
    "nodule": Phrase("a nodule, granuloma or mass", denied="nodule", topic="lung nodules"),
    "cardiomegaly": Phrase("cardiomegaly", clause=("the heart", "is", "enlarged")),
    "emphysema": Phrase(
        "hyperinflation or emphysema", clause=("the lungs", "are", "hyperinflated or emphysematous")
    ),
    "pleural_thickening": Phrase("pleural thickening"),
    "Pleural Other": Phrase("pleural scarring or thickening"),
    "endotracheal_tube": Phrase("an endotracheal tube", topic="an endotracheal tube"),
    "chest_tube": Phrase("a chest tube", topic="chest tubes"),
    "central_line": Phrase("a central venous catheter", topic="central venous catheters"),
    "enteric_tube": Phrase("an enteric tube", topic="enteric tubes"),
    "pacemaker": Phrase("a pacemaker or defibrillator", topic="a pacemaker"),
    SUPPORT_DEVICES: Phrase("a support device", _MINOR, topic="a support device"),
    "device": Phrase("a medical device or surgical material", _MINOR, topic="a medical device"),
    # In a list of doubts, an item that began with "low" or "degenerative" would read as certain.
    "low_volume": Phrase(
        "reduced lung volumes", _MINOR, ("lung volumes", "are", "low"), denied="hypoinflation"
    ),
    "degenerative": Phrase("bony degenerative change", _MINOR, denied="degenerative change"),
    "aorta": Phrase(
        "aortic tortuosity or calcification", _MINOR, ("the aorta", "is", "tortuous or calcified")
    ),
}
_RANKS = {name: rank for rank, name in enumerate(_PHRASES)}

# An image with one of these parts has the whole, though a report of the part need not say so.
PARTS_OF = {
    "Lung Opacity": {"opacity", "atelectasis", "edema", "nodule", "mass"}
    | {"Consolidation", "Pneumonia", "Lung Lesion"},
    "Enlarged Cardiomediastinum": {"cardiomegaly"},
}


@functools.lru_cache(1024)
def phrase(name: str) -> Phrase:
    """A user's own finding may be a plural or need an article, and "evidence of" suits both."""
    words = term(name)
    urgency = Urgency.NOTABLE if chest_part(name) == "devices" else _ACUTE  # it may be anything
    found = _PHRASES.get(known_as(name) or "", Phrase(f"evidence of {words}", urgency))
    return dataclasses.replace(found, denied=found.denied or words, topic=found.topic or words)


def rank(name: str) -> tuple[Urgency, int]:
    """Sorts the most urgent first. A user's own finding follows the others of its urgency."""
    return phrase(name).urgency, _RANKS.get(known_as(name) or "", len(_RANKS))
