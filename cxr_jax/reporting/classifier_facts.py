"""Lists what cross-validation measured of a classifier and a locator, for the metrics."""

from typing import Any

import numpy as np

from cxr_jax.models.classifier.views import CASES, LATERAL, PA
from cxr_jax.system import System


def classifier_facts(system: System, views: int = 2) -> dict[str, Any]:
    """Returns each finding's figures. Those outside `by_view` are for this many views."""
    classifier, locator = system.weights.classifier, system.weights.locator
    if not classifier or not classifier.calibration.support.any():  # older `best` measured none
        return {}
    names, tables = system.experiment.finding_names, classifier.calibration
    support = np.asarray(tables.support)
    cases = classifier.view_tests.cases()
    pair = CASES.index((PA, LATERAL))
    usual = pair if views > 1 and pair in cases.values() else CASES.index((PA,))

    def figures(case: int, finding: int) -> dict[str, Any]:
        return {
            "auc": float(tables.auc[case, finding]) or None,
            "cases": int(support[case, finding]),
            "assessed": bool(tables.assessed[case, finding]),
        }

    facts: dict[str, Any] = {
        "classifier": {
            name: figures(usual, i) | {"by_view": {v: figures(x, i) for v, x in cases.items()}}
            for i, name in enumerate(names)
        },
        "located": list(system.located),
    }
    if locator:
        facts["locator"] = {
            name: {
                "boxes": int(locator.boxes[i]),
                "hits": float(locator.hits[i]),
                "blind_hits": float(locator.blind_hits[i]),
                "located": bool(locator.located[i]),
            }
            for i, name in enumerate(names)
            if locator.boxes[i]
        }
    return facts
