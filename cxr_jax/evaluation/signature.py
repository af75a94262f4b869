"""Records what a score depends on besides the model, in a form to quote beside it."""

from collections.abc import Iterable, Mapping
from typing import Any

from cxr_jax import __version__
from cxr_jax.base.storage import fingerprint
from cxr_jax.data.tables.cells import short_id
from cxr_jax.findings.labelers import Labeler, Rules
from cxr_jax.text.protocols import Protocol

UNCERTAIN = "positive"  # how a finding that a report only suspects is counted


def signature(
    protocol: Protocol | str,
    section: str,
    test_ids: Iterable[str],
    decoding: Mapping[str, Any],
    *,
    dataset: str = "unknown",
    truth: str = "unknown",
    labeler: Labeler | str = Rules.name,
) -> dict[str, Any]:
    """Returns the signature. `decoding` has only the settings that had an effect."""
    name = protocol if isinstance(protocol, str) else protocol.name
    labeler = labeler if isinstance(labeler, str) else labeler.name
    split_hash = fingerprint(sorted(map(short_id, test_ids)))[:8]
    settings = ",".join(f"{key}={decoding[key]}" for key in sorted(decoding)) or "unknown"
    return {
        "dataset": dataset,
        "protocol": name,
        "section": section,
        "split_hash": split_hash,
        "decoding": dict(decoding),
        "truth": truth,
        "labeler": labeler,
        "uncertain": UNCERTAIN,
        "version": __version__,
        "text": f"dataset:{dataset} | protocol:{name} | section:{section} | split:{split_hash} | "
        f"decoding:{settings} | truth:{truth} | labeler:{labeler} | uncertain:{UNCERTAIN} | "
        f"cxr-jax:{__version__}",
    }
