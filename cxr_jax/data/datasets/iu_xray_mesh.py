"""Derives IU X-Ray's labels from the MeSH major terms of its reports."""

import re
from collections.abc import Iterable, Sequence

from cxr_jax.findings.names import GROUPS

# A term is a heading and its qualifiers, as in "Opacity/lung/base/left". `^` asks for the heading.
_TERMS = {
    "cardiomegaly": r"^cardiomegaly|^cardiac shadow.*(enlarged|borderline)",
    "opacity": r"^(opacity|airspace disease|infiltrate|consolidation|pneumonia)",
    "atelectasis": r"^pulmonary atelectasis",
    "effusion": r"^pleural effusion",
    "edema": r"^pulmonary (edema|congestion)",
    "emphysema": r"emphysema|chronic obstructive|^lung/.*hyperdistention",
    "low_volume": r"^lung/.*hypoinflation",
    "nodule": r"granuloma|nodule|\bmass\b|^calcinosis.*(lung|lymph nodes)",
    "degenerative": r"degenerative|spondylosis|osteophyte",
    "aorta": r"^(aorta|atherosclerosis)",
    "device": r"device|^(catheters|tube\b|surgical instruments|stents)",
    "pneumothorax": r"^(hydro|hemo)?pneumothorax",
    "pleural_thickening": r"^thickening/.*pleura",
    "fracture": r"fracture",
}


def mesh_labels(major_terms: Iterable[str], names: Sequence[str] = ()) -> dict[str, bool]:
    """Returns whether a term belongs to each group, and to each of `names` that MeSH codes."""
    terms = [term.strip().lower() for term in major_terms]
    return {
        name: any(re.search(pattern, term) for term in terms)
        for name, pattern in _TERMS.items()
        if name in GROUPS or name in names
    }
