"""Synthetic reports whose findings are known."""

SENTENCES = {
    "cardiomegaly": ("The heart is normal in size.", "There is marked cardiomegaly today."),
    "effusion": ("No pleural effusion is found.", "A small left pleural effusion has formed."),
    "nodule": ("Both apices look fine.", "A 1.5 cm nodule sits in the right apex."),
}


def labels_of(index):
    return {name: bool(index >> bit & 1) for bit, name in enumerate(SENTENCES)}


def report_of(index):
    return " ".join(SENTENCES[name][present] for name, present in labels_of(index).items())


def entries(indices):
    """As a run's split.json lists studies."""
    return [
        {"id": f"s{i:03}", "patient": str(i), "report": report_of(i), "labels": labels_of(i)}
        for i in indices
    ]
