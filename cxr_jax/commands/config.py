"""The `config` command."""

from collections.abc import Mapping

from cxr_jax.commands.shared import ANY_KEY, AddFlag

OVERRIDES = ANY_KEY


def flags(add: AddFlag) -> None:
    add("config", metavar="NAME[:SYSTEM]", help="a file, or a shipped name")


def run(config: str, overrides: Mapping[str, str] | None = None) -> None:
    from cxr_jax.base.storage import flatten
    from cxr_jax.config import load_config, override
    from cxr_jax.config_keys import MEANINGS
    from cxr_jax.encoders.families import families
    from cxr_jax.models.decoders import systems

    values = dict(flatten(override(load_config(config)[0], overrides or {}).to_dict()))
    order = {key: place for place, key in enumerate(MEANINGS)}
    for key in sorted(values, key=lambda key: order.get(key, len(order))):
        setting = f"{key} = {'(unset)' if values[key] in (None, '') else values[key]}"
        print(f"{setting:40}  # {MEANINGS.get(key, 'Added by the system').replace('`', '')}")
    print(f"# Systems: {', '.join(sorted(systems()))}")
    print(f"# Encoders: {', '.join(sorted(families()))}")
