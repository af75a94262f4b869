"""What a score depends on besides the model, in a form to quote beside it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from cxr_jax import __version__
from cxr_jax.storage import fingerprint
from cxr_jax.text.protocols import Protocol

_CONSENSUS_SETTINGS = {"samples", "temperature", "edits", "emphasis", "finding_weight"}


def short_id(id_: str) -> str:
    """CXR38 for CXR38_IM-1911: editions of IU X-Ray differ in what follows the number."""
    match = re.match(r"(CXR\d+)(_|$)", id_, re.IGNORECASE)
    return match[1].upper() if match else id_


def signature(
    protocol: Protocol | str, section: str, test_ids: Iterable[str], decoding: Mapping[str, Any]
) -> dict[str, Any]:
    name = protocol if isinstance(protocol, str) else protocol.name
    split_hash = fingerprint(sorted(map(short_id, test_ids)))[:8]
    used = decoding.keys() - (set() if decoding.get("samples") else _CONSENSUS_SETTINGS)
    settings = ",".join(f"{key}={decoding[key]}" for key in sorted(used)) or "unknown"
    return {
        "protocol": name,
        "section": section,
        "split_hash": split_hash,
        "decoding": dict(decoding),
        "version": __version__,
        "text": f"protocol:{name} | section:{section} | split:{split_hash} | "
        f"decoding:{settings} | cxr-jax:{__version__}",
    }
