"""Declares the flags that several commands have."""

from collections.abc import Callable, Mapping

AddFlag = Callable[..., object]  # an argument parser's `add_argument`

MODEL = "a run, an export, builtin or hf://OWNER/NAME"
# A command whose `OVERRIDES` is one of these takes --config.KEY=VALUE.
ANY_KEY = "Set any config key with --config.KEY=VALUE (`cxr-jax config NAME` lists them)."
DECODE_KEYS = "Change decoding with --config.decode.KEY=VALUE."


def scoring_flags(add: AddFlag) -> None:
    """Adds the flags by which `train` and `evaluate` choose a labeler and further scores."""
    add("--labeler", metavar="NAME", help="rules (default), chexbert or chexbert:FILE")
    example = "more scores: meteor,bertscore,radgraph"
    add("--scores", type=comma_separated, default=[], metavar="NAMES", help=example)


def with_labeler(overrides: Mapping[str, str] | None, labeler: str | None) -> dict[str, str]:
    """Turns --labeler into a config key, since the labels that a run learns depend on it."""
    return {**(overrides or {}), **({"data.labeler": labeler} if labeler else {})}


def comma_separated(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
