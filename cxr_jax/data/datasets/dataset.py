"""All that the rest of the package needs to know of a dataset. Each reader's file has one."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from cxr_jax.base.errors import InputError
from cxr_jax.data.datasets.records import Record, collect
from cxr_jax.data.study import Collection
from cxr_jax.findings.names import GROUPS, parse_findings
from cxr_jax.text.protocols import Protocol, get_protocol
from cxr_jax.text.sections import SECTIONS


@dataclasses.dataclass(frozen=True, kw_only=True)
class Source:
    """Where the data is, and what to take of it. The fields are keys of `config.data`."""

    source: str | None = None
    images: str | None = None
    section: str = "findings"
    phantoms: int = 0
    visits: int = 1
    findings: str = ""  # joined by commas
    one_study_per_patient: bool = False

    @property
    def finding_names(self) -> tuple[str, ...]:
        """The findings that were asked for, each by its own name. Empty if none were."""
        return parse_findings(self.findings or "")

    @property
    def path(self) -> Path:
        if not self.source:
            raise InputError("this dataset cannot be downloaded: set --config.data.source=PATH")
        path = Path(self.source).expanduser()
        if not path.exists():
            raise InputError(f"{self.source}: no such file or folder (data.source)")
        return path.parent.resolve() / path.name

    @property
    def image_folder(self) -> Path:
        """Where a table's images are: by default, beside it."""
        folder = Path(self.images).expanduser() if self.images else self.path.parent
        if not folder.is_dir():
            raise InputError(f"{self.images}: no such folder (data.images)")
        return folder.resolve()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Dataset:
    name: str
    records: Callable[[Source], Iterable[Record]]
    finding_names: tuple[str, ...] = GROUPS
    licence: str = "Not known. Ask whoever trained this model"
    synthetic: bool = False
    private: bool = False  # its reports may name people, so no rare word of theirs may be learnt
    needs_reports: bool = True  # else a study with labels alone is kept
    equalized: bool = False  # its image files are histogram-equalised
    # Where it departs from a protocol's own fields, by the protocol's name.
    protocol_limits: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    resplit_under: tuple[str, ...] = ()  # the protocols that set the source's own split aside

    def protocol(self, name: str) -> Protocol:
        return get_protocol(name, **self.protocol_limits.get(name, {}))

    def read(self, source: Source) -> Collection:
        """The usable studies of a folder, archive or table, sorted by id."""
        if source.section not in SECTIONS:
            raise InputError(
                f"unknown section {source.section!r}; choose from {', '.join(SECTIONS)}"
            )
        return collect(self.records(source), source.source or self.name, self.needs_reports)
