"""What radiologists call things.

A sign is finer than a finding: "no consolidation" and "a streaky opacity" speak of one finding
group, and do not contradict each other. Patterns see lower-case words and commas, joined by single
spaces. Every gap is bounded, so matching takes time in proportion to the text.
"""

import dataclasses

from cxr_jax.findings.names import SUPPORT_DEVICES


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sign:
    name: str
    findings: tuple[str, ...]  # the groups and observations that it counts for
    abnormal: str  # names the sign; the words around it decide its status
    normal: str = ""  # denies the sign without a negation: "the heart is normal"


def _gap(words: int, stop: str = "") -> str:
    """Up to so many words between a subject and what is said of it."""
    stops = "|".join(filter(None, ("but|however|while|although|which|there", stop)))
    return rf"(?: (?!(?:{stops})\b)\S+){{0,{words}}}? "


_NORMAL = r"(?:normal|unremarkable)"
_OTHER_ORGAN = r"lungs?|aort\w+|hil\w+|arter\w+|nodes?|thyroid|vessels|spine|failure|effusions?"
_HEART = (
    r"(?:heart|cardiac(?! (?:monitor|pace|device|lead|generator))"
    r"|cardio ?(?:mediastinal|pericardial) (?:silhouette|size))"
)
_LARGE = r"(?:enlarged|enlargement|large\b(?! (?:hiat|right|left|pleural|body)))"
_AORTA = r"aort(?:a|ic)"
_AORTIC_DISEASE = (
    r"(?:tortu\w+|torturous|ecta\w+|unfold\w+|uncoil\w+|calcifi\w+|dilat\w+|elongat\w+|aneurysm\w*)"
)
_MEDIASTINUM = r"(?:cardio ?)?mediastin(?:um|al)"
_NODE = r"(?:nodes?|\w*adenopathy|hil(?:ar|um|a)|perihilar)"

SIGNS = (
    Sign(
        name="cardiomegaly",
        findings=("cardiomegaly", "Cardiomegaly"),
        abnormal=rf"cardiomegaly|\b{_HEART}{_gap(7, f'{_NORMAL}|with|{_OTHER_ORGAN}')}{_LARGE}"
        rf"|\b(?:enlarged|enlargement|large|borderline){_gap(3, f'and|,|{_OTHER_ORGAN}')}{_HEART}"
        rf"|\b{_HEART}{_gap(4, _NORMAL)}borderline",
        normal=rf"\b(?:heart|cardiac|cardio ?mediastinal)"
        rf"{_gap(9, 'enlarged|enlargement|borderline|upper|top|high|large')}{_NORMAL}"
        rf"|(?<!upper )(?<!top )\b{_NORMAL}{_gap(2)}(?:heart|cardiac|cardio ?mediastinal)",
    ),
    Sign(
        name="wide mediastinum",
        findings=("Enlarged Cardiomediastinum",),
        abnormal=rf"\b{_MEDIASTINUM}{_gap(5, f'{_NORMAL}|with|lymph|heart|{_OTHER_ORGAN}')}"
        r"(?:widen\w+|wide\b|enlarge\w+|prominen\w+)"
        rf"|\b(?:widen\w+|wide|enlarge\w+|prominen\w+){_gap(4, f'and|,|{_OTHER_ORGAN}')}"
        rf"{_MEDIASTINUM}(?! (?:lymph|node|fat))",
    ),
    Sign(
        name="opacity",
        findings=("opacity", "Lung Opacity"),
        abnormal=r"(?<!space )(?<!alveolar )(?<!radio)opaci\w+",
    ),
    Sign(
        name="airspace disease",
        findings=("opacity", "Lung Opacity"),
        abnormal=r"(?:air ?space|alveolar) (?:disease|opaci\w+|process\w*)|infiltrat\w+",
    ),
    Sign(name="consolidation", findings=("opacity", "Consolidation"), abnormal=r"consolidat\w+"),
    Sign(name="pneumonia", findings=("opacity", "Pneumonia"), abnormal=r"pneumonias?"),
    Sign(name="infection", findings=("Pneumonia",), abnormal=r"(?<!granulomatous )infecti\w+"),
    Sign(
        name="atelectasis",
        findings=("atelectasis", "Atelectasis"),
        abnormal=r"atelecta\w+|\b(?:lobe|lobar|lung) collapse|collapsed? (?:of )?(?:\w+ ){0,3}(?:lobe|lung)",
    ),
    Sign(
        name="effusion",
        findings=("effusion", "Pleural Effusion"),
        abnormal=r"(?<!pericardial )(?<!joint )effusions?|pleural fluid|hydro(?:pneumo)?thorax",
    ),
    Sign(
        name="edema",
        findings=("edema", "Edema"),
        abnormal=r"(?<!tissue )edema|heart failure|\bchf\b|(?:fluid|volume) overload",
    ),
    Sign(
        name="congestion",
        findings=("edema", "Edema"),
        abnormal=r"congest(?:ion|ed)|engorge\w+|cephalization",
    ),
    Sign(
        name="emphysema",
        findings=("emphysema",),
        abnormal=r"(?<!subcutaneous )emphysem\w+|\bcopd\b|\bobstructive (?:lung|pulmonary)",
    ),
    Sign(
        name="hyperinflation",
        findings=("emphysema",),
        abnormal=r"(?:hyper|over) ?(?:inflat|expan|aerat|disten)\w+"
        r"|\b(?:large|increased|high) lung volumes?",
    ),
    Sign(
        name="low volume",
        findings=("low_volume",),
        abnormal=r"\b(?:low|lower|diminished|decreased|reduced|small) (?:lung )?volumes?"
        rf"|\bvolumes?{_gap(3)}(?:low|lower|diminished|decreased|reduced)\b"
        r"|(?:hypo|under) ?(?:inflat|ventilat|expan|aerat)\w+",
    ),
    Sign(name="nodule", findings=("nodule", "Lung Lesion"), abnormal=r"\bnodules?"),
    Sign(name="mass", findings=("nodule", "Lung Lesion"), abnormal=r"\bmass(?:es)?\b(?! effect)"),
    Sign(
        name="granuloma",
        findings=("nodule",),
        abnormal=rf"granulom\w+|\bcalcifi\w+{_gap(4, _AORTA)}{_NODE}\b",
    ),
    Sign(
        name="degeneration",
        findings=("degenerative",),
        abnormal=r"degenerat\w+|spondylosis|osteophyt\w+|\bdjd\b",
    ),
    Sign(
        name="aortic disease",
        findings=("aorta",),
        abnormal=rf"\b{_AORTA}{_gap(5, _NORMAL)}{_AORTIC_DISEASE}"
        rf"|\b{_AORTIC_DISEASE}{_gap(5)}{_AORTA}|atherosclero\w+|tortuosity",
        normal=rf"\b{_NORMAL}{_gap(2)}aorta|\baorta{_gap(4, _AORTIC_DISEASE)}{_NORMAL}",
    ),
    Sign(
        name="device",
        findings=("device", SUPPORT_DEVICES),
        abnormal=r"catheters?|\b(?:tubes?|picc|pacemaker|pacer|a?icd|stents?|devices?|port)\b",
    ),
    Sign(name="clip", findings=("device",), abnormal=r"\bclips?\b"),
    Sign(name="pneumothorax", findings=("Pneumothorax",), abnormal=r"pneumothora\w+"),
    Sign(name="fracture", findings=("Fracture",), abnormal=r"fractur\w+"),
    Sign(name="pleural thickening", findings=("Pleural Other",), abnormal=r"pleural thickening"),
)
