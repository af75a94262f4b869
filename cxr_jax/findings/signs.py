"""Lists the signs that the labeler reads, with the words that radiologists use for each.

A sign is finer than a finding: "no consolidation" and "a streaky opacity" speak of one finding
group, and do not contradict each other.

Patterns see what `words.plain` gives: lower-case words and marks joined by single spaces. Long
stems need no word boundary, since `r2gen` cleaning turns "scar/atelectasis" into one word. Every
gap is bounded, so matching takes time in proportion to the text.
"""

from typing import NamedTuple

from cxr_jax.findings.names import SUPPORT_DEVICES


class Sign(NamedTuple):
    """The patterns that name one sign, and the findings that it counts for."""

    findings: tuple[str, ...]  # those that it counts for
    stems: str  # `abnormal` is tried only on a sentence that has one of these within a word
    abnormal: str  # names the sign; negation and doubt are read at the match's last word
    normal: str = ""  # denies the sign without a negation: "the heart is normal"
    ambiguous: bool = False  # it leaves its findings uncertain at most


def _gap(words: int, *stops: str) -> str:
    """Matches up to so many words between a subject and its predicate, none of them in `stops`."""
    stop = "|".join(("but|however|while|although|which|there|;", *stops))
    return rf"(?: (?!(?:{stop}) )\S+){{0,{words}}}? "


# As `Sign.stems`, for every `normal` pattern.
NORMAL_STEMS = "normal unremarkable clear sharp inflated expanded"
_NORMAL = r"(?:normal|unremarkable)"
_JOIN = "and|with|,"
_ORGAN = (
    r"lungs?|pulmonary|aort\w+|hil(?:a|ar|um)|nodes?|lymph|thyroid|spine|hernia|effusions?"
    r"|pleural|pneumothorax|opaci\w+|nodules?|mass|failure|border|surgery"
)
_HEART = (
    r"(?:heart|cardiac(?! (?:monitor|pace|device|lead|generator|apex))"
    r"|cardio ?(?:mediastinal|pericardial) (?:silhouette|size|contour)s?)"
)
_NOT_NORMAL = r"not|enlarge\w+|large|borderline|upper|top|high|above|stable|unchanged|with"
_RAISED = r"(?:increased|raised|enlarged|elevated)"
_MEDIASTINUM = r"(?:cardio ?)?mediastin(?:um|al)"
_WIDE = r"(?:widen\w+|wide\b|enlarge\w+|prominen\w+)"
_AORTA = r"aort(?:a|ic)\b(?! valv)"
_TORTUOUS = r"(?:tortu\w+|ecta[st]i\w+|unfold\w+|uncoil\w+|elongat\w+)"
_DILATED = r"(?:dila\w+|aneurysm\w*|enlarge\w+|prominen\w+)"
_NORMAL_AORTA = (
    rf"\b{_NORMAL}{_gap(3, _JOIN)}aort(?:a|ic)|\b{_AORTA}{_gap(5, _NOT_NORMAL)}{_NORMAL}"
)
_VESSELS = r"(?:vascula(?:r|rity|ture)|pulmonary vessels)\b"
_ENGORGED = r"(?:prominen\w+|increased|accentuated|indistinct\w*)"
_NODE = r"(?:nodes?|lymph\w*|adenopathy|(?:peri|supra|infra)?hil(?:ar|um|a))\b"
_CLEAR = (
    rf"\blungs?{_gap(6, 'not|pleural|costophrenic')}clear\b(?! (?:\w+ )?of\b)"
    r"|\bclear (?:\w+ ){0,2}lungs?\b"
)
_INFLATED = r"(?:inflat|expan|aerat)\w+"
_NORMAL_VOLUME = (
    rf"\bnormal(?:ly)? (?:lung )?(?:{_INFLATED}|volumes?)"
    r"|\blung volumes? (?:(?:are|is|appears?|remains?|within) ){0,2}normal"
)
_LOW = r"(?:low|lower|diminished|decreased|reduced|shallow|poor|suboptimal|limited)"
_SAME = r"(?:stable|unchanged)"
_CONTOUR = r"(?:silhouettes?|contours?|shadow|structures|configuration|and|hilar)"
_NOT_CALCIFIED = r"(?:(?<!\bcalcified )|(?<=non calcified ))"
_VEIN = r"(?:svc|vena cava|cavo ?atrial|caval|atrium|ventricle|carina|stomach|superior)"


def _either_order(a: str, b: str, words: int, *stops: str) -> str:
    """Matches "the A is B" and "B of the A"."""
    before = _gap(words, _JOIN, *stops)
    return rf"\b{a}{_gap(words, _NORMAL, 'with', *stops)}{b}|\b{b}{before}{a}"


def _stable(organ: str) -> str:
    """Matches "the organ is stable" and "stable organ", in a clause that has no "normal"."""
    filler = rf"(?: (?:{_CONTOUR}|the|of|size|appearance|heart|cardiac|cardio|{_MEDIASTINUM}|,))"
    verbs = r"(?: (?:is|are|appears?|remains?|\w+ly|also|:))"
    return (
        rf"(?<!normal )\b{organ}{filler}{{0,7}}{verbs}{{0,3}} {_SAME}\b(?!{_gap(6)}{_NORMAL})"
        rf"(?! (?:{_ORGAN}|mediastin\w+|cardio\w*|right|left|mild\w*|calcif\w+)\b)"
        rf"|(?<!normal and )\b{_SAME}{filler}{{0,5}} {organ}(?!{_gap(6)}{_NORMAL})"
    )


SIGNS = {
    "cardiomegaly": Sign(
        ("cardiomegaly", "Cardiomegaly"),
        "megaly heart cardi",
        rf"cardio ?megaly|\b{_HEART}{_gap(7, _NORMAL, 'with', _ORGAN)}"
        r"(?:(?:is|are|remains?|appears?|may be) (?:\w+ly )?enlarged"
        r"|(?:enlarge(?:d|ment)|large|borderline|increased in size)\b"
        rf"(?! (?:{_ORGAN}|right|left|bilateral|hiatal|body)\b))"
        rf"|\b(?:enlarged|enlargement|large|borderline){_gap(4, _JOIN, _NORMAL, _ORGAN)}{_HEART}"
        rf"(?! (?:failure|border))|\b{_HEART}{_gap(6)}normal (?:or|to) (?:\w+ )?enlarged"
        r"|\bincreased? (?:in )?(?:the )?(?:heart|cardiac) size"
        r"|\b(?:heart|cardiac) size (?:: |is )(?:\w+ly )?increased"
        rf"|\bcardio ?thoracic ratio{_gap(3, _NORMAL, _JOIN)}{_RAISED}"
        rf"|\b{_RAISED} cardio ?thoracic ratio",
        normal=rf"\b(?:heart|cardiac|cardio ?mediastinal){_gap(10, _NOT_NORMAL)}{_NORMAL}"
        r"(?! (?:pulmonary|lung|mediastin|vascul))"
        rf"|(?<!upper )(?<!top )(?<!of )\b{_NORMAL}{_gap(5, _JOIN, _ORGAN)}{_HEART}",
    ),
    # CheXpert defines "stable", which may be normal or not, as uncertain. The group does not.
    "stable heart": Sign(
        ("Cardiomegaly",),
        "heart cardiac",
        _stable(r"(?:heart(?! failure)|cardiac (?:silhouette|size|contours?|shadow))"),
        ambiguous=True,
    ),
    "stable mediastinum": Sign(
        ("Enlarged Cardiomediastinum",),
        "mediastin",
        _stable(rf"{_MEDIASTINUM}(?= (?:{_CONTOUR}|is|are|appears?|remains?|{_SAME})\b|$)"),
        ambiguous=True,
    ),
    "wide mediastinum": Sign(
        ("Enlarged Cardiomediastinum",),
        "mediastin",
        _either_order(_MEDIASTINUM, _WIDE, 4, _ORGAN, "heart|cardiac") + r"(?! (?:lymph|node|fat))",
        normal=rf"\b{_MEDIASTINUM}{_gap(7, _NOT_NORMAL)}{_NORMAL}|\b{_NORMAL} {_MEDIASTINUM}",
    ),
    "opacity": Sign(
        ("opacity", "Lung Opacity"),
        "opaci haz glass shadow white densit",
        r"(?<!space )(?<!alveolar )(?<!radio)opaci\w+|\bhaziness|\bground ?glass"
        r"|\bshadowing|\bwhite ?out|\b(?:patchy|hazy|ill defined) (?:\w+ ){0,3}shadows?\b"
        r"|\b(?:patchy|streaky|hazy) (?:\w+ ){0,3}densit\w+",
        normal=_CLEAR,
    ),
    "airspace disease": Sign(
        ("opacity", "Lung Opacity"),
        "space alveolar infiltrat",
        r"(?<!clear )(?:air ?space|alveolar) (?:disease|opaci\w+|process\w*|change)"
        r"|infiltrat\w+",
        normal=_CLEAR,
    ),
    "consolidation": Sign(
        ("opacity", "Consolidation"), "consolidat", r"consolidat\w+", normal=_CLEAR
    ),
    "pneumonia": Sign(("opacity", "Pneumonia"), "pneumonia", r"pneumonias?", normal=_CLEAR),
    "infection": Sign(("Pneumonia",), "infecti", r"(?<!granulomatous )\binfecti\w+"),
    "markings": Sign(
        ("Lung Opacity",),
        "scar reticul interstitial",
        r"(?<!pleural )\bscar(?:s|ring)?\b|\breticul\w+"
        r"|\binterstitial (?:\w+ )?(?:markings|pattern|disease|abnormalit\w+|prominence)",
    ),
    "atelectasis": Sign(
        ("atelectasis", "Atelectasis"),
        "atelecta collapse",
        r"atelecta\w+|\b(?:lobe|lobar|lung|lingular?"
        r"|(?:bi)?bas(?:il)?a[rl]|(?:sub)?segmental)"
        r" collapse|\bcollapse (?:and |or )?consolidation|\bconsolidation (?:and |or )?collapse"
        r"|\bcollapsed? (?:\w+ ){0,4}(?:lobes?|lung|lingula)\b"
        r"|\b(?:lobe|lung) (?:is|remains) (?:\w+ )?collapsed",
        normal=_CLEAR,
    ),
    "effusion": Sign(
        ("effusion", "Pleural Effusion"),
        "effusion fluid collection hydro hemo",
        r"(?<!pericardial )(?<!joint )(?<!suprapatellar )(?<!shoulder )(?<!humeral )"
        r"(?<!knee )effusions?|pleural (?:fluid|collection|(?:and|or) pericardial effusions?)"
        r"|(?:hydro|hemo)(?:pneumo)?thorax|\bfluid (?:in|within) (?:\w+ ){0,3}(?:fissure|pleural)",
        normal=r"\b(?:pleural spaces?|costophrenic \w+) (?:(?:is|are|appear) )?(?:clear|sharp)",
    ),
    "edema": Sign(
        ("edema", "Edema"),
        "edema failure overload",
        r"(?<!tissue )(?<!laryngeal )(?<!lymph)(?<!lympho)(?<!wall )"
        r"(?<!subcutaneous )(?<!cerebral )(?<!peripheral )edema"
        r"|(?:heart|cardiac|ventricular) failure"
        r"|(?:fluid|volume) overload",
        normal=_CLEAR,
    ),
    "congestion": Sign(
        ("edema", "Edema"),
        "congest engorge cephali diversion vascula venous vessels",
        r"(?:congest(?:ion|ed)|engorge(?:d|ment))(?! (?:\w+ )?within)|cephali[sz]ation"
        r"|upper (?:lobe|zone) (?:\w+ ){0,2}diversion"
        r"|vascular redistribution|venous hypertension|elevated (?:\w+ )?venous pressure|"
        + _either_order(_VESSELS, _ENGORGED, 4, r"lungs?|opaci\w+|interstitial|aort\w+")
        + r"(?! (?:interstitial|calcif|crowding))",
    ),
    "emphysema": Sign(
        ("emphysema",),
        "emphysem copd obstructive",
        r"(?<!subcutaneous )(?<!tissue )(?<!wall )(?<!mediastinal )(?<!surgical )"
        r"emphysem\w+|\bcopd\b"
        r"|\bobstructive (?:lung|pulmonary|airways?) disease|\bchronic obstructive",
    ),
    "hyperinflation": Sign(
        ("emphysema",),
        "hyper over volume",
        rf"(?:hyper|over) ?(?:{_INFLATED}|disten\w+)"
        r"|\b(?:large|increased|high) lung volumes?"
        r"|\blung volumes? (?:is|are|remains?) (?:\w+ly )?(?:large|increased|high)\b",
        normal=_NORMAL_VOLUME,
    ),
    "low volume": Sign(
        ("low_volume",),
        "volume inspirat hypo under",
        rf"\b{_LOW} (?:(?:lung|inspiratory) volumes?|volumes?\b(?! loss)|inspirat\w+)"
        rf"|\bsmall lung volumes|(?:hypo|under) ?(?:{_INFLATED}|ventilat\w+)"
        rf"|\b(?:lung volumes?|volumes){_gap(5, _NORMAL, _JOIN)}{_LOW}\b(?! (?:normal|lobe|lung))",
        normal=rf"{_NORMAL_VOLUME}|\b(?:well|adequately) (?:inflated|expanded)",
    ),
    "nodule": Sign(
        ("nodule", "Lung Lesion"), "nodule", rf"(?<!thyroid ){_NOT_CALCIFIED}\b(?:micro)?nodules?"
    ),
    # Like a granuloma, it is healed, and CheXpert does not count it as a lesion.
    "calcified nodule": Sign(("nodule",), "nodule", r"(?<!non )\bcalcified (?:micro)?nodules?"),
    "mass": Sign(
        ("nodule", "Lung Lesion", "mass"),
        "mass",
        r"(?<!thyroid )(?<!body )(?<!neck )(?<!bone )(?<!muscle )(?<!abdominal )"
        r"\bmass(?:es|like)?\b(?! effect)",
    ),
    "lesion": Sign(
        ("Lung Lesion",),
        "tumo neoplasm carcinoma metasta lesion nodular",
        r"\b(?<!bone )(?<!bony )(?<!osseous )(?<!rib )(?<!lytic )(?<!sclerotic )"
        r"(?:tumou?r|neoplasm|carcinoma|metasta\w+)"
        r"|\b(?:cavitary|cavitating|coin|spiculated|lung|pulmonary) lesion"
        r"|\bnodular (?:\w+ ){0,3}(?:opaci|densit)\w+",
    ),
    "granuloma": Sign(
        ("nodule",),
        "granulom calcifi",
        rf"granulom\w+|(?<!non )\bcalcifi\w+{_gap(5, _AORTA, 'vascular|with')}{_NODE}"
        rf"|\b{_NODE}{_gap(2, _JOIN, _AORTA, 'vascular')}calcifi\w+(?! (?:aort|thoracic))",
    ),
    "degeneration": Sign(
        ("degenerative",),
        "degenerat spondyl ophyt djd spur",
        r"degenerat\w+|spondyl(?:osis|otic)|(?:oste|syndesm)ophyt\w+|\bdjd\b"
        r"|\bspur(?:s|ring)?\b",
    ),
    "tortuous aorta": Sign(
        ("aorta",),
        "aort tortuos",
        rf"\b{_AORTA}{_gap(6, _NORMAL)}{_TORTUOUS}|\b{_TORTUOUS}{_gap(6)}{_AORTA}"
        r"|tortuosity",
        normal=_NORMAL_AORTA,
    ),
    "dilated aorta": Sign(
        ("aorta",),
        "aort",
        _either_order(
            rf"(?<!enlarged the ){_AORTA}", _DILATED, 4, _JOIN, "heart|cardiac|pulmonary"
        ),
        normal=_NORMAL_AORTA,
    ),
    "atherosclerosis": Sign(("aorta",), "athero", r"athero(?:sclero|mat)\w+", normal=_NORMAL_AORTA),
    "device": Sign(
        ("device", SUPPORT_DEVICES),
        "cath pac defibrillator stimulator trach port tub picc icd device ett ng cv"
        " iabp lvad drain hoff swan pigtail generator lead electrode occluder og ppm icc"
        " hickman line tip pump valve",
        r"catheter|pacemaker|defibrillator|stimulator|tracheostomy|\bport ?a ?cath"
        r"|\b(?:tubes?|tubing|picc|pacer|a?icd|device"
        r"|devices(?! (?:: )?(?:there|no conclusion))"
        r"|(?:medi)?port|ett|ngt|cvc|iabp"
        r"|lvad|drains?|dobb?hoff|swan ganz|pigtail|generator"
        r"|(?<!monitor )(?<!monitoring )(?<!ekg )(?<!ecg )leads(?! to\b)|electrodes?"
        r"|ogt?|ng|cvl|ppm|icc|trach|hickman|vascath|permcath|pacing (?:wires?|lead|system))\b"
        r"|\b(?:central|venous|jugular|ij|subclavian|dialysis|arterial|support|cvp|[rl]ij) lines?\b"
        rf"|\btip{_gap(7)}{_VEIN}|\bballoon pump|(?<!ex)\bintubat\w+"
        r"|\bvalve (?:replacement|prosthesis)|\b(?:prosthetic|artificial) (?:\w+ )?valve",
    ),
    "chest tube": Sign(
        ("chest_tube",),
        "tube drain catheter pigtail icc",
        r"\b(?:chest|pleural|intercostal|thoracostomy|thoracotomy|pleurx)"
        r" (?:(?:pigtail|drainage) )?(?:tubes?|drains?|catheters?)\b|\bpigtail|\bicc\b",
    ),
    "endotracheal tube": Sign(
        ("endotracheal_tube",),
        "tub ett",
        r"\b(?:endotracheal|et)(?: (?:and|,) \w+)? tubes?\b|\bett\b|(?<!ex)\bintubated",
    ),
    "enteric tube": Sign(
        ("enteric_tube",),
        "tube gt hoff",
        r"\b(?:\w*enteric|\w*gastric|feeding|ng|og)(?: (?:and|,) \w+)? tubes?\b"
        r"|\b(?:ngt|ogt|dobb?hoff)\b",
    ),
    "central line": Sign(
        ("central_line",),
        "line cath picc cv port hickman swan",
        r"\b(?:central|venous|jugular|[rl]?ij|subclavian|dialysis|cvp)"
        r" (?:lines?|catheters?)\b|\bport ?a ?cath"
        r"|\b(?:picc|cvc|cvl|(?:medi)?port|hickman|vascath|permcath|swan ganz)\b",
    ),
    "pacemaker": Sign(
        ("pacemaker",),
        "pac defibrillator icd ppm",
        r"pacemaker|defibrillator|\b(?:pacer|a?icd|ppm|pacing (?:device|lead|system))",
    ),
    "hardware": Sign(
        ("device",),
        "clip staple anchor prosthe stent occluder lead",
        r"(?<!breast )\b(?:clips?|staples?|anchors?|prosthe(?:tic"
        r"|s[ie]s)|stents?|occluder)\b"
        r"|\b(?:monitor(?:ing)?|e[kc]g) leads",
    ),
    "pneumothorax": Sign(("pneumothorax", "Pneumothorax"), "thora", r"pneumo ?thora\w+"),
    "fracture": Sign(
        ("fracture", "Fracture"),
        "fractur #",
        r"(?<!wire )(?<!lead )fractur\w+\b"
        r"(?! (?:of )?(?:the )?(?:stern\w+ )?(?:wire|lead))"
        r"|\b(?:ribs?|clavic\w+) #(?! \d)"
        r"|# (?:of )?(?:the )?(?:left|right) (?:\w+ )?(?:rib|clavic)",
    ),
    "pleural thickening": Sign(
        ("pleural_thickening", "Pleural Other"),
        "pleur fibrothorax apical fissural",
        r"\bpleur\w+ (?:\w+ ){0,2}(?:thicken|scar|plaque|calcifi)\w*|fibrothorax"
        r"|\bfissural thickening|\bapical (?:cap(?:ping)?|thickening)\b",
    ),
    # No finding has these, but a report that asserts one is not `No Finding`.
    "other abnormality": Sign(
        (),
        "scolio kypho curvature hernia eventrat elevat blunt deformit arthrit adenopath"
        " fibro bronchiect osteop pneumo emphysema free foreign lucen densit cavit bull tubercul"
        " calcif sarcoid dislocat shift deviat pericardial loss lesion",
        r"scolio\w+|kypho\w+|(?:dextro|levo) ?curvature|hernia|eventration|blunt\w+"
        r"|\belevat\w+ (?:\w+ ){0,4}\w*diaphragm|diaphragm (?:\w+ ){0,2}elevat\w+|deformit\w+"
        r"|arthriti\w+|adenopathy|(?<!non)(?<!non )calcifi\w+|fibro(?:sis|tic)|bronchiecta\w+"
        r"|osteop[eo]\w+|pneumo(?:peritoneum|mediastinum|nitis)|emphysema"
        r"|\bfree (?:\w+ )?(?:air|gas)\b"
        r"|foreign bod\w+|\blucenc\w+|(?<!bone )\bdensit\w+|\bcavita\w+|\bbull(?:ae?|ous)\b"
        r"|tuberculosis|sarcoid\w*|dislocat\w+|mediastinal shift|tracheal deviation|volume loss"
        r"|pericardial effusion|\blesions?\b",
    ),
}

VAGUE_SIGNS = frozenset({"stable heart", "stable mediastinum", "other abnormality"})
DEVICE_SIGNS = frozenset(
    {"device", "hardware", "chest tube", "endotracheal tube", "enteric tube", "central line"}
    | {"pacemaker"}
)
