"""Short ways to a dataset's studies and protocols."""

from cxr_jax.data.datasets.dataset import Source
from cxr_jax.data.datasets.registry import get_dataset


def read_source(dataset, source, section="findings", **settings):
    return get_dataset(dataset).read(Source(source=source, section=section, **settings))


def get_protocol(name, dataset):
    return get_dataset(dataset).protocol(name)


def write_table(folder, text, *images, name="table.csv"):
    """With an empty file for each image, since sources do not open pictures."""
    for image in images:
        (folder / image).parent.mkdir(parents=True, exist_ok=True)
        (folder / image).touch()
    (folder / name).write_text(text)
    return str(folder / name)
