"""Parses a setting with a value for each finding, for all, or both: `effusion=0.8,0.5`."""

from collections.abc import Sequence

from cxr_jax.base.errors import InputError, suggestion
from cxr_jax.findings.names import own_name


def for_each_finding(setting: str, value: float | str, names: Sequence[str]) -> dict[str, float]:
    """Returns the value, between 0 and 1, of each finding that the setting covers."""
    spellings, own, others = {own_name(name): name for name in names}, {}, {}
    for name, share in parse_shares(setting, value).items():
        if not name:
            others = dict.fromkeys(names, share)
        elif own_name(name) in spellings:
            own[spellings[own_name(name)]] = share
        else:
            raise InputError(
                f"{setting}: the model has no finding {name!r}.{suggestion(name, names)} "
                f"It has: {', '.join(names)}"
            )
    return others | own


def parse_shares(setting: str, value: float | str) -> dict[str, float]:
    """Returns the values by the names as given. The value for all others has the empty name."""
    shares = {}
    for item in str(value).split(","):
        name, _, number = (part.strip() for part in item.replace(":", "=").rpartition("="))
        try:
            share = float(number)
        except ValueError:
            share = -1
        if name in shares or not 0 < share < 1:
            raise InputError(
                f"{setting} is {value!s:.60}; it must be above 0 and below 1, as in 0.7, or have "
                "one such value for each finding, as in effusion=0.8,cardiomegaly=0.6"
            )
        shares[name] = share
    return shares
