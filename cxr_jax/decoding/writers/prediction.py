"""What a model says of one study, as the table, the scorer, the pages and the API receive it."""

import dataclasses
from typing import Literal

from cxr_jax.text.headings import HEADINGS, with_headings

Style = Literal["careful", "benchmark", "likeliest"]
Acute = Literal["yes", "no", "uncertain", ""]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Prediction:
    """One study's report. A system without a classifier fills in only the text and its findings."""

    text: str  # all that a reader must see
    words: tuple[str, ...]  # the tokens of the text
    findings: tuple[str, ...]  # those that the text states or suspects
    style: Style = "likeliest"
    # The text's `findings` and `impression`, without their headings, if it has them.
    sections: dict[str, str] = dataclasses.field(default_factory=dict)
    probabilities: dict[str, float] = dataclasses.field(default_factory=dict)
    thresholds: dict[str, float] = dataclasses.field(default_factory=dict)  # to report a finding
    indeterminate: tuple[str, ...] = ()  # acute findings that the text leaves open by name
    not_assessed: tuple[str, ...] = ()  # what the classifier cannot tell on these views
    unsupported: tuple[str, ...] = ()  # a decoder's sentences that the classifier does not support
    # `yes` if an acute finding is stated or suspected, and `no` if the study is cleared.
    acute: Acute = ""  # empty without a classifier, or if withheld
    acute_probability: float | None = None  # that there is any acute finding

    @property
    def from_decoder(self) -> bool:
        """Tells whether a decoder wrote the text, which is then bare tokens with no layout."""
        return self.style != "careful"

    def section(self, name: str) -> str:
        """Returns the text to score against references of `findings`, `impression` or `both`."""
        if self.sections and name == "both":
            return with_headings(*(self.sections.get(key, "") for key in HEADINGS))
        return self.sections.get(name, self.text)
