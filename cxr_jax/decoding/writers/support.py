"""Finds the sentences of a decoder's text that the classifier does not support.

A decoder can write anything, so a sentence is supported only if all its words are accounted for.
A word that is in no list here, such as a side, a size or a change, leaves it unsupported.
"""

from collections.abc import Iterator, Sequence

from cxr_jax.decoding.writers.careful import WORTH_NAMING
from cxr_jax.decoding.writers.writer import LIKELY, Prediction
from cxr_jax.findings.reading import Said, read, read_names
from cxr_jax.findings.scope import Status
from cxr_jax.findings.sentences import split_sentences
from cxr_jax.findings.signs import DEVICE_SIGNS, SIGNS
from cxr_jax.findings.terms import chest_part, clinical_name, is_acute, known_as, knows, term
from cxr_jax.findings.words import plain


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_HEADINGS = _words("findings impression")
_PLAIN = _HEADINGS | _words(
    """a an the of in on with without within for from to and or andor nor neither there this it is
    are be been has have appear appears no not negative absent none free any evidence sign signs
    seen noted present identified demonstrated visualized visible evident observed detected
    appreciated normal limits unremarkable possible possibly probable probably likely may might
    could cannot excluded suspected suspicious concerning suggest suggests suggestive suggesting
    suggestion consistent compatible represent definite specifically also radiographic
    radiographically chest thoracic"""
)
# They only narrow a denial, which then says less than the classifier does.
_NARROWING = _words(
    """left right bilateral bilaterally either both large small sizable significant overt frank
    gross grossly obvious focal lobar acute active displaced area areas typical"""
)
_OF_PART = {
    "heart": _words("heart cardiac silhouette size sized enlarged enlargement"),
    "mediastinum": _words("contour contours aorta aortic tortuous changes widened widening"),
    "lungs": _words(
        """lung lungs pulmonary clear air space alveolar disease volume volumes well normally
        aerated expanded inflated"""
    ),
    "pleura": _words("pleura pleural fluid space spaces"),
    "bones": _words("bone bones bony osseous spine changes"),
}
# To assert one of these takes a label of its own: an opacity need not be a pneumonia.
_DIAGNOSES = _words("consolidation mass pneumonia")
_ANY_DEVICE = ("device", "hardware")  # signs whose words name kinds that their label cannot tell


def unsupported(text: str, careful: Prediction) -> tuple[str, ...]:
    """Returns the sentences of `text` that the same study's `careful` report does not bear out.

    A sentence may assert what that report does. It may deny what the classifier speaks against.
    """
    present = dict.fromkeys(_unlikely(careful), False) | dict.fromkeys(careful.findings, True)
    sentences = (sentence for _, sentence in split_sentences(text))
    names = tuple(careful.probabilities)
    return tuple(dict.fromkeys(s for s in sentences if not _is_supported(s, names, present)))


def _unlikely(careful: Prediction) -> Iterator[str]:
    """Yields the findings that a decoder may deny, which are more than the careful report does."""
    for name, probability in careful.probabilities.items():
        limit = WORTH_NAMING if is_acute(name) and careful.acute != "no" else LIKELY
        is_low = probability < limit and probability <= careful.thresholds[name]
        if is_low and name not in (*careful.indeterminate, *careful.not_assessed):
            yield name


def _is_supported(sentence: str, names: Sequence[str], present: dict[str, bool]) -> bool:
    words = {word for word in plain(sentence).split() if any(map(str.isalnum, word))}
    own = tuple(name for name in names if not knows(name))
    claims = [(said, _findings(said, names)) for said in read(sentence)]
    claims += [(said, [said.sign]) for said in read_names(sentence, own)]
    if any(findings and said.sign in DEVICE_SIGNS - {*_ANY_DEVICE} for said, findings in claims):
        claims = [(said, found) for said, found in claims if found or said.sign not in _ANY_DEVICE]
    if not claims:
        return words <= _HEADINGS
    words -= _PLAIN
    if all(said.status is Status.ABSENT for said, _ in claims):
        words -= _NARROWING
    for said, findings in claims:
        if not (findings and isinstance(said.status, Status)):
            return False
        if any(present.get(name) != (said.status is not Status.ABSENT) for name in findings):
            return False
        for name in findings:
            words -= _words(plain(f"{term(name)} {clinical_name(name)}"))
            words -= _OF_PART.get(chest_part(name), frozenset())
        stems = SIGNS[said.sign].stems.split() if said.sign in SIGNS else term(said.sign).split()
        if said.sign not in _ANY_DEVICE or said.status is Status.ABSENT:
            words = {word for word in words if not any(stem in word for stem in stems)}
    return not words


def _findings(said: Said, names: Sequence[str]) -> list[str]:
    """Returns the classifier's findings that judge what is said."""
    counted = SIGNS[said.sign].findings
    if said.sign in _DIAGNOSES and said.status is not Status.ABSENT:
        counted = tuple(name for name in counted if name.lower() == said.sign)
    return [name for name in names if name in counted or known_as(name) in counted]
