"""The encoder that a config names: one network, or several side by side."""

import dataclasses
from typing import Any

from cxr_jax.base.messages import InputError
from cxr_jax.data.xray.pixels import PREPARATIONS, RAD_DINO, STANDARD, Preparation
from cxr_jax.encoders.families import get_family
from cxr_jax.encoders.family import Family
from cxr_jax.encoders.weights import RAD_DINO_WEIGHTS, RANDOM

JOIN = "+"
OWN = "own"  # the preparation that came with the weights
PREPARATION_NAMES = (*PREPARATIONS, OWN)


@dataclasses.dataclass(frozen=True)
class Encoder:
    """Holds the networks. Each sees the same pixels, and is cached on its own."""

    parts: tuple[Family, ...]

    @property
    def image_size(self) -> int:
        return self.parts[0].image_size

    @property
    def is_trained(self) -> bool:
        return any(part.tuned_blocks for part in self.parts)

    @property
    def digest(self) -> str:
        return JOIN.join(part.digest for part in self.parts)

    def preparation(self, name: str, equalize: bool) -> Preparation:
        """Returns the way of turning a film into pixels that `encoder.preparation` names."""
        if name == OWN:
            return self.parts[0].own_preparation(equalize)
        return PREPARATIONS[name or STANDARD](self.image_size, equalize)


def make_encoder(name: str, weights: str, preparation: str = "", **settings: Any) -> Encoder:
    """Builds an encoder from `config.encoder`. Each part takes the keys that it has fields for."""
    if preparation == RAD_DINO and "dinov2" in name.split(JOIN):
        settings["layers"] = settings.get("layers") or "last"  # the one that its authors read
    parts, unused = [], dict(settings)
    for family, source in _pairs(name, weights):
        own = settings.keys() & {field.name for field in dataclasses.fields(family)}
        parts.append(family(weights=source, **{key: settings[key] for key in own}))
        unused = {key: value for key, value in unused.items() if value and key not in own}
    if unused:
        raise InputError(f"encoder.{min(unused)} does not apply to {name}. Leave it unset.")
    return Encoder(tuple(parts))


def default_weights(name: str) -> str:
    return JOIN.join(get_family(part).WEIGHTS for part in name.split(JOIN))


def default_preparation(name: str, weights: str) -> str:
    """Returns the name of the preparation that suits the first part."""
    family, source = _pairs(name, weights)[0]
    if source.partition("@")[0] == RAD_DINO_WEIGHTS:
        return RAD_DINO
    return STANDARD if family.own_preparation is Family.own_preparation else OWN


def native_size(name: str, weights: str) -> int:
    """Returns the image size that suits the first part."""
    family, source = _pairs(name, weights)[0]
    return family.native_size(source)


def split_weights(name: str, weights: str) -> list[str]:
    """Returns each part's weights. A lone encoder's folder may have a + in its name."""
    count = len(name.split(JOIN))
    sources = [weights] * count if count == 1 or weights == RANDOM else weights.split(JOIN)
    if len(sources) != count:
        raise InputError(
            f"encoder.weights is {weights!r}, but {name} needs {count} names or folders. "
            "Join them with +."
        )
    return sources


def _pairs(name: str, weights: str) -> list[tuple[type[Family], str]]:
    """Pairs each part's family with its weights. An empty name stands for the default."""
    families = [get_family(part) for part in name.split(JOIN)]
    sources = split_weights(name, weights)
    return [(each, source or each.WEIGHTS) for each, source in zip(families, sources, strict=True)]
