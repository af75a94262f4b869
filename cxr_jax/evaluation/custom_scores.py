"""Runs scores that are a function of predictions and references. See docs/plugins.md."""

import dataclasses
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from cxr_jax.base import plugins
from cxr_jax.base.messages import InputError

Function = TypeVar("Function", bound=Callable[[list[str], list[str]], Any])
Values = dict[str, np.ndarray]  # a lone value has the key ""


@dataclasses.dataclass(frozen=True, kw_only=True)
class CustomScore:
    """A score that is asked for by name, or that a plugin adds."""

    name: str
    label: str
    function: Callable[[list[str], list[str]], Any]
    per_study: bool = True
    pool: Callable[[Any], Any] | None = None  # from the sums of what `function` gives, to scores
    on_tokens: bool = False  # whether it reads the protocol's tokens in place of ordinary text

    def compute(
        self, predictions: Sequence[Any], references: Sequence[Any], allow_nan: bool = False
    ) -> Values:
        """Returns a row for each study, or numbers for the corpus."""
        values = self._call(self.function, list(predictions), list(references))
        shape = (len(predictions),) if self.per_study else ()
        if {each.shape[:1] if self.pool else each.shape for each in values.values()} != {shape}:
            what = "finite counts" if self.pool else "one finite number"
            whose = "each study" if self.per_study else "the corpus"
            raise InputError(f"the score {self.name} must give {what} for {whose}")
        lacking = max(np.sum(~np.isfinite(each)) for each in values.values())
        if lacking and not allow_nan:
            raise InputError(
                f"the score {self.name} gave {lacking:,} values that are NaN or infinite. A mean "
                "of the others would not compare with any other model's, so score without it."
            )
        return values

    def pooled(self, sums: Values, studies: np.ndarray) -> Values:
        """Returns the scores of what `compute` gave, summed over `studies`, which may have axes."""
        if not self.pool:
            return {key: each / np.maximum(studies, 1e-9) for key, each in sums.items()}
        rows = []
        for index in np.ndindex(studies.shape):  # so that a plugin need not handle the axes
            counts = {key: each[index] for key, each in sums.items()}
            with np.errstate(all="ignore"):  # a resample may lack what it divides by
                rows.append(self._call(self.pool, counts.get("", counts)))
        if any(x.ndim or not (studies.ndim or np.isfinite(x)) for x in rows[0].values()):
            raise InputError(f"the pool of the score {self.name} must give one finite number")
        return {key: np.reshape([row[key] for row in rows], studies.shape) for key in rows[0]}

    def name_of(self, key: str) -> str:
        """Returns the key that one of its values has in results."""
        return key if key.startswith(self.name) else f"{self.name}_{key}".removesuffix("_")

    def label_of(self, name: str) -> str:
        return self.label + name.removeprefix(self.name).replace("_", " ")

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Values:
        file = getattr(getattr(inspect.unwrap(function), "__code__", None), "co_filename", "plugin")
        result = plugins.guarded(file, lambda: function(*arguments), f"the score {self.name} ")
        named = result.items() if isinstance(result, Mapping) else [("", result)]
        try:
            return {re.sub(r"\W+", "_", str(key)): np.asarray(x, float) for key, x in named}
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"the score {self.name} must give numbers ({error})") from error


_SCORES: dict[str, CustomScore] = {}


def register_score(
    name: str, *, per_study: bool = True, label: str = "", pool: Callable[[Any], Any] | None = None
) -> Callable[[Function], Function]:
    """Adds `function(predictions, references)` to every evaluation. Higher must be better.

    With `pool`, the function returns counts for each study, and `pool` turns their sums into the
    score. Either may return a dict of several named values.
    """
    if not re.fullmatch(r"\w+", name):
        raise InputError(f"a score's name must be letters, digits and _, not {name!r}")

    def add(function: Function) -> Function:
        _SCORES[name] = CustomScore(
            name=name,
            label=label or name,
            function=function,
            per_study=per_study or pool is not None,
            pool=pool,
        )
        return function

    return add


def custom_scores() -> list[CustomScore]:
    """Returns the scores that plugins have registered."""
    plugins.load_installed()
    return list(_SCORES.values())


def ordinary(text: str) -> str:
    """Returns the text in sentence case with ordinary spacing, even if it came as tokens.

    No word or mark is added or dropped, so a model that ignores case reads it as it was.
    """
    text = re.sub(r" (?=[.,;:?!](?: |$))", "", " ".join(text.lower().split()))
    return re.sub(r"(?:^|(?<=[.?!] ))\w", lambda letter: letter[0].upper(), text)
