"""Prepares a sentence for the patterns: lower-case words and marks, with short forms spelt out."""

import functools
import re

# Cleaning drops the slash of "w/o", so short forms are looked up without theirs.
_SHORT_FORMS = {
    "without": "wo wout",
    "with": "w",
    "evidence of": "eo",
    "evidence": "evid",
    "rule out": "ro",
    "status post": "sp",
    "consistent with": "cw",
    "history of": "ho",
    "history": "hx pmh pmhx",
    "evaluate": "eval",
    "negative": "neg -ve",
    "no": "nil nothing",
    "possible": "poss query +- \xb1",
    "probable": "prob",
    "suspected": "susp",
    "significant": "sig signif",
    "normal": "nl nml wnl",
    "small": "sm",
    "large": "lg lrg",
    "moderate": "mod",
    "left": "l lt",
    "right": "r rt",
    "bilateral": "bilat bl",
    "right upper lobe": "rul",
    "right middle lobe": "rml",
    "right lower lobe": "rll",
    "left upper lobe": "lul",
    "left lower lobe": "lll",
    "pulmonary": "pulm",
    "pleural": "pl",
    "vascular": "vasc",
    "enlarged": "enl",
    "atelectasis": "atx atel atelect",
    "cardiomegaly": "cmg cmeg",
    "cardiothoracic ratio": "ctr",
    "consolidation": "consol consolid",
    "edema": "oedema",
    "effusion": "eff effs effn effus",
    "fracture": "fx fxs frx",
    "heart failure": "chf ccf lvf",
    "hemothorax": "htx haemothorax",
    "hemopneumothorax": "haemopneumothorax",
    "infiltrate": "infil",
    "metastases": "mets",
    "nodule": "spn",
    "opacity": "opac",
    "pneumonia": "pna",
    "pneumothorax": "ptx pntx pnx",
    "(+)": "(++) (+++) [+] [x] \u2612 \u2611 +",
    "(-)": "(\u2212) (\u2013) (--) [-] [] \u2610",
    "(+-)": "(\xb1)",
    ":": "- -- \u2013 \u2014 = \t",  # a template has any of these after a field's name
}
SPELT_OUT = {short: full for full, shorts in _SHORT_FORMS.items() for short in shorts.split(" ")}

WORD = re.compile(
    r"\b(?:w/o(?:ut)?|[erh]/o|s/p|c/w|b/l)\b|[^\W_]+|[,;:?#=\u2014]|(?<!\w)-ve\b"
    # Plus and minus: in brackets, as a tick box, or bare after a finding.
    r"|\( ?(?:\+{1,3}|--?|[\u2212\u2013\xb1]|\+/-) ?\)|\[[-+x ]\]|[\u2610-\u2612\xb1]|\+/-"
    r"|[-+](?:(?<=[a-z:] .)|(?<=[a-z].))(?=[ \t\r]*(?:[.,;]|$))|[-+](?<=: .)(?=[ \t\r]*\n)"
    r"|\+(?-i:(?<=[a-z].)(?= [A-Z]))"
    r"|(?<=\D )(?:--?|\u2013)(?= )|(?<=\w)\t(?=\t*(?:no|none|nil|absent|negative)\b)",
    re.IGNORECASE,
)


@functools.lru_cache(2**16)
def spelt_out(word: str) -> str:
    word = word.lower().replace("/", "").replace(" ", "")
    return SPELT_OUT.get(word, word)


@functools.lru_cache(2**14)
def plain(sentence: str) -> str:
    """Returns the sentence's words and marks, spelt out and joined by single spaces."""
    return " ".join(map(spelt_out, WORD.findall(sentence)))
