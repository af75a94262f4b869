"""Says what each finding is called, which part of the chest it is in, and whether it is acute."""

import functools
import re
from typing import NamedTuple

# In a report's order.
PARTS = ("heart", "mediastinum", "lungs", "pleura", "bones", "devices", "other")


class Term(NamedTuple):
    words: str  # the labeler reads this finding in them
    part: str
    clinical_name: str  # all that the label covers


_TERMS = {
    "cardiomegaly": Term("cardiomegaly", "heart", "Cardiomegaly"),
    "opacity": Term("airspace opacity", "lungs", "Airspace opacity"),
    "atelectasis": Term("atelectasis", "lungs", "Atelectasis"),
    "effusion": Term("pleural effusion", "pleura", "Pleural effusion"),
    "edema": Term("pulmonary edema", "lungs", "Pulmonary congestion or edema"),
    "emphysema": Term("emphysema", "lungs", "Hyperinflation or emphysema"),
    "low_volume": Term("low lung volumes", "lungs", "Low lung volumes"),
    "nodule": Term("pulmonary nodule", "lungs", "Nodule, granuloma or mass"),
    "degenerative": Term("degenerative changes", "bones", "Degenerative changes"),
    "aorta": Term("aortic tortuosity", "mediastinum", "Aortic tortuosity or calcification"),
    "device": Term("medical device", "devices", "Medical device or surgical material"),
    "pneumothorax": Term("pneumothorax", "pleura", "Pneumothorax"),
    "pleural_thickening": Term("pleural thickening", "pleura", "Pleural thickening"),
    "fracture": Term("fracture", "bones", "Fracture"),
    "Consolidation": Term("consolidation", "lungs", "Consolidation"),
    "Enlarged Cardiomediastinum": Term(
        "widened mediastinum", "mediastinum", "Enlarged cardiomediastinum"
    ),
    "Lung Lesion": Term("pulmonary nodule", "lungs", "Lung nodule or mass"),
    "Lung Opacity": Term("airspace opacity", "lungs", "Lung opacity"),
    "Pleural Other": Term("pleural thickening", "pleura", "Pleural thickening or scarring"),
    "Pneumonia": Term("pneumonia", "lungs", "Pneumonia"),
    "Support Devices": Term("support device", "devices", "Support device"),
    "No Finding": Term("no finding", "other", "No finding"),
    "mass": Term("mass", "lungs", "Mass"),
    "chest_tube": Term("chest tube", "devices", "Chest tube"),
    "endotracheal_tube": Term("endotracheal tube", "devices", "Endotracheal tube"),
    "enteric_tube": Term("enteric tube", "devices", "Enteric tube"),
    "central_line": Term("central venous catheter", "devices", "Central venous catheter"),
    "pacemaker": Term("pacemaker", "devices", "Pacemaker or defibrillator"),
}
# Other words for the same finding. The labeler and the columns of tables both go by these.
SYNONYMS = {
    "cardiomegaly": "enlarged heart, cardiac enlargement",
    "effusion": "pleural effusion",
    "edema": "oedema, pulmonary edema, pulmonary oedema, pulmonary congestion, vascular congestion",
    "emphysema": "hyperinflation, hyperexpansion, pulmonary emphysema",
    "aorta": "aortic tortuosity, tortuous aorta",
    "low_volume": "low lung volume, hypoinflation, hypoexpansion",
    "nodule": "lung nodule, pulmonary nodule, nodule mass, nodule or mass, mass nodule, "
    "mass or nodule",
    "degenerative": "degenerative change",
    "opacity": "airspace opacity, opacities, airspace opacities, airspace disease",
    "Lung Opacity": "lung opacities",
    "Enlarged Cardiomediastinum": "widened mediastinum",
    "device": "medical device",
    "pneumothorax": "ptx",
    "mass": "lung mass, pulmonary mass",
    "chest_tube": "chest drain, pleural drain, intercostal drain, thoracostomy tube",
    "endotracheal_tube": "ett, et tube",
    "enteric_tube": "ngt, ng tube, nasogastric tube, feeding tube",
    "central_line": "cvc, central catheter, central venous catheter",
}
PNEUMOTHORAX = "pneumothorax"
# These keep a study from being cleared, as do CheXpert's observations that mean the same.
ACUTE = (PNEUMOTHORAX, "effusion", "edema", "opacity", "atelectasis", "mass", "fracture")
_NOT_ACUTE = {
    *("cardiomegaly", "emphysema", "low_volume", "nodule", "degenerative", "aorta"),
    *("pleural_thickening", "Pleural Other", "Enlarged Cardiomediastinum", "No Finding"),
}
# Where a user's own finding is told: with the first part that one of its words belongs to.
_PART_WORDS = {
    "devices": r"tube|cathet|\blines?\b(?<!kerley lines)(?<! b lines)|drain|devic|wire|clip|stent"
    r"|prosth|picc|implant|hardware|\bport\b|pacer",
    "pleura": r"pleur|(?<!pericardial )effusion|(?:pneumo|hemo|hydro)thorax|costophrenic",
    "bones": r"\bribs?\b|bon[ey]|fractur|spin[ea]|scolio|kypho|vertebr|clavic|oste",
    "heart": r"heart|cardi",
    "mediastinum": r"mediastin|aort|hil(?:a|um)|hiat|trache|goit",
    "lungs": r"lung|pulmon|lobe|lobar|fibros|infiltr|nodul|granulom|opacit|bronch|interstit|cavit"
    r"|atelect|consolid|pneumoni|tubercul|bull|inflat|kerley|covid",
}


def _words(name: str) -> str:
    """Returns the same words for `HiatalHernia`, `hiatal_hernia` and `Hiatal hernia`."""
    apart = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", apart.lower())) or name


def _letters(name: str) -> str:
    return _words(name).replace(" ", "").removesuffix("s")


_BY_LETTERS = {_letters(name): name for name in _TERMS}
_BY_LETTERS |= {_letters(x): name for name, others in SYNONYMS.items() for x in others.split(",")}


@functools.lru_cache(1024)
def known_as(name: str) -> str | None:
    """Returns the name under which the labeler has rules for a finding, however it is spelt."""
    return _BY_LETTERS.get(_letters(name))


def knows(name: str) -> bool:
    """Returns whether the labeler has rules for the finding, so that reports can label it.

    Any other finding is read only where a report uses the very words of its name.
    """
    return known_as(name) is not None


@functools.lru_cache(1024)
def _term(name: str) -> Term:
    if known := known_as(name):
        return _TERMS[known]
    words = _words(name)
    parts = (part for part, pattern in _PART_WORDS.items() if re.search(pattern, words))
    return Term(words, next(parts, "other"), words.capitalize())


def term(name: str) -> str:
    """Returns the plainest words in which the labeler reads the finding."""
    return _term(name).words


def chest_part(name: str) -> str:
    """Returns which of `PARTS` the finding belongs to."""
    return _term(name).part


def clinical_name(name: str) -> str:
    """Returns a heading for the finding, which says all that its label covers."""
    return _term(name).clinical_name


def is_acute(name: str) -> bool:
    """Returns whether a finding is acute. A user's own is, unless it is a device."""
    return known_as(name) not in _NOT_ACUTE and chest_part(name) != "devices"
