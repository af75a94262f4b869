"""Writes the tables of keys in docs/configuration.md from their declarations.

python tools/write_config_page.py
"""

from pathlib import Path

from cxr_jax.base.settings import Key
from cxr_jax.config import DEFAULT_SYSTEM, KEYS, parts
from cxr_jax.models.decoders import systems

PAGE = Path(__file__).parent.parent / "docs/configuration.md"
MARK = "<!-- tools/write_config_page.py writes the rest. -->\n"


def page() -> str:
    """Returns the page's own text, and then a table for each part."""
    tables: dict[str, dict[str, str]] = {}
    built_in = (name for name, x in systems().items() if x.decoder.__module__.startswith("cxr_jax"))
    for system in [DEFAULT_SYSTEM, *sorted(built_in)]:
        for title, keys in parts(system, KEYS["encoder.name"].default).items():
            for name, key in keys.items():
                tables.setdefault(title, {}).setdefault(name, row(name, key))
    sections = (
        f"\n### {title}\n\nKey | Meaning\n---|---\n{''.join(rows.values())}"
        for title, rows in tables.items()
    )
    return PAGE.read_text().partition(MARK)[0] + MARK + "".join(sections)


def row(name: str, key: Key) -> str:
    default = f"{key.default:g}" if isinstance(key.default, float) else key.default
    setting = name if default in (None, "") else f"{name}={default}"
    return f"`{setting}` | {key.meaning}{f' ({key.bounds})' * bool(key.bounds)}\n"


if __name__ == "__main__":
    PAGE.write_text(page())
