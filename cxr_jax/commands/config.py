"""The `config` command, which prints a config's keys with their values and meanings."""

from collections.abc import Mapping

from cxr_jax.commands.shared import ANY_KEY, AddFlag
from cxr_jax.config import load_config, override, parts
from cxr_jax.encoders.families import families
from cxr_jax.models.decoders import systems

OVERRIDES = ANY_KEY


def flags(add: AddFlag) -> None:
    add("config", metavar="NAME[:SYSTEM]", help="a file, or a shipped name")


def run(config: str, overrides: Mapping[str, str] | None = None) -> None:
    values = override(load_config(config)[0], overrides or {})
    for title, keys in parts(values.system, values.encoder.name).items():
        print(f"# {title}")
        for name, key in keys.items():
            setting = f"{name} = {'(unset)' if values[name] in (None, '') else values[name]}"
            bounds = f" ({key.bounds})" if key.bounds else ""
            print(f"{setting:40}  # {key.meaning or 'Added by a plugin'}{bounds}".replace("`", ""))
        print()
    print(f"# Systems: {', '.join(sorted(systems()))}")
    print(f"# Encoders: {', '.join(sorted(families()))}")
