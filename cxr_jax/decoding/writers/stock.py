"""Common training sentences, with which the consensus words a finding that no sample does."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from cxr_jax.data.study import Study
from cxr_jax.decoding.writers.careful import stated_sentence
from cxr_jax.decoding.writers.drafts import Placed, fluent_sentences, has_detail
from cxr_jax.findings.labeler import asserted
from cxr_jax.findings.names import NO_FINDING
from cxr_jax.findings.terms import PARTS, chest_part, known_as
from cxr_jax.text.headings import without_headings
from cxr_jax.text.protocols import Protocol

# By finding: each sentence's tokens joined by spaces, and its place in a report, from 0 to 1.
Stock = Mapping[str, Sequence[Sequence[Any]]]
Spare = dict[str, list[Placed]]  # the same, as `Drafts` takes them

MIN_PATIENTS = 3  # whose reports use a word or a sentence, so that it is no one patient's
SENTENCES = 3  # for each finding


def learn_stock(studies: Sequence[Study], protocol: Protocol, names: Sequence[str]) -> Stock:
    """Returns the commonest sentences that assert one finding alone, and have no detail."""
    places, patients = defaultdict(list), defaultdict(set)
    for study in studies:
        text = without_headings(study.report)
        for sentence, place in fluent_sentences([protocol.tokens(text)]):
            places[" ".join(sentence)].append(place)
            patients[" ".join(sentence)].add(study.patient)
    stock: dict[str, list[tuple[str, float]]] = {name: [] for name in names}
    for text, at in sorted(places.items(), key=lambda item: (-len(item[1]), item[0])):
        if len(patients[text]) >= MIN_PATIENTS and not has_detail(
            tuple(text.split()), tuple(names)
        ):
            found = asserted(text, names) - {NO_FINDING}
            if len(found) == 1 and len(stock[min(found)]) < SENTENCES:
                stock[min(found)].append((text, round(sum(at) / len(at), 3)))
    return stock


def plain_sentences(stock: Stock, protocol: Protocol, names: tuple[str, ...]) -> Spare:
    """Returns each finding's stock sentences that have no detail, and then its built-in one."""
    spare: Spare = {}
    for name in names:
        stored = ((tuple(text.split()), place) for text, place in stock.get(name, ()))
        spare[name] = [each for each in stored if not has_detail(each[0], names)]
        if known_as(name) != NO_FINDING:  # some findings are never worded twice alike
            place = (PARTS.index(chest_part(name)) + 0.5) / len(PARTS)
            spare[name].append((tuple(protocol.tokens(stated_sentence(name, names))), place))
    return spare
