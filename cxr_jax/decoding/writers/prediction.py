"""What is said of one study. It goes as it is to the table, the scorer, the page and the API."""

import dataclasses
from typing import Literal

from cxr_jax.text.headings import HEADINGS, with_headings

Style = Literal["careful", "benchmark", "likeliest"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Prediction:
    """A system without a classifier has only the text, and the findings that it asserts."""

    text: str  # all that a reader must see
    words: tuple[str, ...]  # the tokens of the text
    findings: tuple[str, ...]  # those that the text states or suspects
    style: Style = "likeliest"  # the careful text is the only one that no decoder wrote
    # The text's `findings` and `impression`, without their headings, if it has them.
    sections: dict[str, str] = dataclasses.field(default_factory=dict)
    probabilities: dict[str, float] = dataclasses.field(default_factory=dict)
    thresholds: dict[str, float] = dataclasses.field(default_factory=dict)  # to report a finding
    indeterminate: tuple[str, ...] = ()  # assessed, and neither stated nor denied
    not_assessed: tuple[str, ...] = ()  # what the classifier cannot tell on these views
    unsupported: tuple[str, ...] = ()  # a decoder's sentences that the classifier does not support
    # `yes` if an acute finding is stated or suspected, and `no` if the study is cleared.
    acute: Literal["yes", "no", "uncertain", ""] = ""  # empty without a classifier, or if withheld
    acute_probability: float | None = None  # that there is any acute finding

    def section(self, name: str) -> str:
        """What is scored against references of `findings`, `impression` or `both`."""
        if self.sections and name == "both":
            return with_headings(*(self.sections.get(key, "") for key in HEADINGS))
        return self.sections.get(name, self.text)
