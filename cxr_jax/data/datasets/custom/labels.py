"""Finds the columns of a user's table that hold labels, and reads each image's labels and boxes."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cxr_jax.base.messages import InputError
from cxr_jax.data.datasets.custom import label_cells
from cxr_jax.data.datasets.custom.label_cells import Entry, is_unknown, read_entries, read_flag
from cxr_jax.data.study import Box
from cxr_jax.data.tables.cells import or_blank
from cxr_jax.data.tables.formats import fold
from cxr_jax.findings.labeler import asserted
from cxr_jax.findings.names import KNOWN, MAX_NAME, OBSERVATIONS, counts_for, is_same, own_name
from cxr_jax.findings.terms import chest_part

Columns = Mapping[str, Sequence[str]]  # each heading's cells
Labels = dict[str, bool]  # a finding that is unknown has no key
Boxes = dict[str, list[Box]]  # by finding, in the table's own units

# These patterns match folded headings.
LIST = re.compile(r"(finding)?labels?|labelname|findings?(list|name)?|choices?")
_DIAGNOSIS = re.compile(r"diagnos[ie]s|patholog(y|ies)|class(es|name)?|diseases?|abnormality")
_ANSWER = re.compile(r"(is)?present|presence|value|answer|assertion|polarity")
_MAY_ANSWER = re.compile(r"(is)?positive|status|result|label|target")  # if it holds yes and no
_READER = re.compile(
    r"(rad(iologist)?|reader|annotator|rater|labell?er|reviewer|observer|grader|expert|doctor|user)"
    r"(id|name|no|number|email)?|(read|annotated|labell?ed|completed|created)by"
)
_BOX_CELL = re.compile(r"(.*?)(b|bounding)?box(es)?")
_BOX_NUMBER = re.compile(rf"(?:b?box\[?|roi|rect)?({'|'.join(label_cells.BOX_KEY)})\]?")
_NOTHING = ("no_finding", "normal", "none", "negative", "healthy", "no_abnormality")
_COMMON = (*KNOWN, *map(own_name, OBSERVATIONS), "fibrosis", "hernia", *_NOTHING)


class LabelColumns:
    """The labels of a table, for the findings that are asked for.

    A finding has a column of its own, or is named in a column of lists. Beside such a list, an
    `answer` column may say whether what the row names is present.
    """

    def __init__(self, columns: Columns, asked: Sequence[str], has_reports: bool) -> None:
        self.columns, self.asked = columns, tuple(asked)
        self._reader = [h for h in columns if _READER.fullmatch(fold(h))][:1]
        self._box_cells, self._box_numbers = _box_columns(columns, asked)
        boxed = [*self._box_cells, *self._box_numbers.values()]
        filled = {
            heading: counts
            for heading, cells in columns.items()
            if heading not in (*self._reader, *boxed) and (counts := Counter(filter(None, cells)))
        }
        share = {heading: _share_of_flags(counts) for heading, counts in filled.items()}
        # Beside a report, "Effusion" may describe one, and "Device" may always name the scanner.
        # Other columns are meant as labels whatever they hold, so a bad cell is refused.
        meant = [n for n in asked if n not in _COMMON or not (has_reports or n == "device")]
        flags = [h for h in filled if share[h] >= 0.5 or any(counts_for(n, h) for n in meant)]
        listed = {
            h: dict.fromkeys(entry.label for cell in filled[h] for entry in read_entries(cell))
            for h in filled
            # Beside a report, a diagnosis is what the patient was sent with.
            if LIST.fullmatch(fold(h)) or (not has_reports and _DIAGNOSIS.fullmatch(fold(h)))
            if h not in flags and not any(map(_is_prose, filled[h]))
        }
        self._flags = {h: own for h in flags if (own := [n for n in asked if counts_for(n, h)])}
        self._lists = [h for h in listed if any(map(self._named, listed[h]))]
        self._listed = {n for h in self._lists for label in listed[h] for n in self._named(label)}
        self._answer = [
            h
            for h in (filled if self._lists else ())
            if _ANSWER.fullmatch(fold(h))
            or (h in flags and _MAY_ANSWER.fullmatch(fold(h)) and self._adds_to_list(h))
        ][:1]
        # The columns of all findings, asked for or not, show whether a row was read at all.
        known = {h for h in flags if chest_part(h) != "other" or own_name(h) in _COMMON}
        known |= {*self._flags, *filter(_is_nothing, flags)}
        self._findings = [h for h in flags if h in known] + self._answer
        self._unexplained = [h for h in flags if h not in self._findings and share[h] == 1]

        self._writes_zeros = any(_is_nothing(h) or _has_zero(h, filled[h]) for h in self._findings)
        self._writes_nothing = any(_says_nothing(c) for h in self._lists for c in filled[h])
        if not any(map(_is_nothing, self._findings)):
            self._refuse_minus_one_for_no(filled)

        flagged = {name for own in self._flags.values() for name in own}
        self.names = [name for name in asked if name in flagged | self._listed]
        aids = [*self._answer, *boxed, *self._reader] if self.names else []
        self.used = [*self._flags, *self._lists, *aids]
        offered = [h for h in flags if share[h] == 1 and h not in self.used]
        offered += [label for h in listed for label in listed[h] if not self._named(label)]
        # Findings that the table seems to label, and that nobody asked for.
        names = dict.fromkeys(map(own_name, offered))
        self.spare = [name for name in names if name[:1].isalpha() and not _is_nothing(name)]
        self.disagreements = 0  # images on which the readers differ
        self._cache: dict[tuple[str, ...], Labels] = {}  # most images have the same few cells

    def read(self, rows: Sequence[int]) -> tuple[Labels, Boxes]:
        """Reads one image's rows. Most of its readers decide each finding, and a tie is unknown."""
        readers: dict[tuple[str, ...], list[int]] = {}
        for row in rows:
            readers.setdefault(self._cells(self._reader, [row]), []).append(row)
        boxes: Boxes = {}
        votes = []
        for own in readers.values():
            if (key := self._cells(self._findings + self._lists, own)) not in self._cache:
                self._cache[key] = self._labels(own)
            votes.append(self._cache[key])
            for name, box, is_label in (drawn for row in own for drawn in self._boxes(row)):
                boxes.setdefault(name, []).append(box)
                votes[-1] = votes[-1] | {name: True} if is_label else votes[-1]
        labels = votes[0] if len(votes) == 1 else self._majority(votes)
        return labels, {name: own for name, own in boxes.items() if labels.get(name)}

    def refuse_unexplained(self, images: Iterable[Sequence[int]]) -> None:
        """Refuses a column of yes and no that may deny what a row of a list names."""
        for heading in self._unexplained if self._lists and not self._answer else ():
            said, named = self.columns[heading], self.columns[self._lists[0]]
            varies = len(set(named)) == 1 or any(len({said[r] for r in i}) > 1 for i in images)
            if varies and self._adds_to_list(heading):
                raise InputError(
                    f"the column {heading!r} may say whether the finding under "
                    f"{self._lists[0]!r} is present. If so, name it 'present'; if not, remove it."
                )

    def _labels(self, rows: Sequence[int]) -> Labels:
        """Returns what one reader says of one image."""
        unread = self._writes_zeros and not any(self._cells(self._findings, rows))
        said: dict[str, bool | None] = {}
        for label, (heading, cells) in self._statements(rows).items():
            flags = {read_flag(heading, cell) for cell in cells if cell}
            if flags >= {True, False} and not self._box_numbers:  # a row for each box
                raise _contradiction(label)
            is_blank = not flags and not unread
            said[label] = True in flags or (False if False in flags or is_blank else None)
        meanings = {label: self._flags.get(label) or self._named(label) for label in said}
        listed = {} if self._answer else self._from_lists(rows, overruled=said)
        labels = {}
        for name in self.names:
            values = [said[label] for label in said if name in meanings[label]]
            own = [said[label] for label in said if is_same(name, label)]
            if not own and name in listed:  # a finding's own column overrules any list
                values.append(listed[name])
            if True in values or False in own or (values and None not in values):
                labels[name] = True in values
        return labels

    def _statements(self, rows: Sequence[int]) -> dict[str, tuple[str, list[str]]]:
        """Returns the column and the cells that say yes or no to each label."""
        found = {h: (h, [self.columns[h][row] for row in rows]) for h in self._flags}
        for heading, row in itertools.product(self._answer, rows):
            cell = self.columns[heading][row]
            for label, _ in self._entries(row):
                denies_all = _is_nothing(label) and cell and read_flag(heading, cell)
                for each in self._listed if denies_all else [label]:
                    found.setdefault(each, (heading, []))[1].append("0" if denies_all else cell)
        return found

    def _from_lists(self, rows: Sequence[int], overruled: Iterable[str]) -> dict[str, bool | None]:
        """Returns what the lists say, less the entries that have columns of their own."""
        cells = self._cells(self._lists, rows)
        labels = {entry.label for row in rows for entry in self._entries(row)}
        labels = {x for x in labels if not any(is_same(x, heading) for heading in overruled)}
        present = {name for label in labels for name in self._named(label)}
        if present and any(all(map(_says_nothing, self._cells(self._lists, [r]))) for r in rows):
            raise _contradiction(min(present))
        unread = any(map(is_unknown, cells)) or (self._writes_nothing and not any(cells))
        return {name: name in present or (None if unread else False) for name in self._listed}

    def _majority(self, votes: Sequence[Labels]) -> Labels:
        counts = {n: Counter(vote[n] for vote in votes if n in vote) for n in self.asked}
        self.disagreements += any(len(count) > 1 for count in counts.values())
        return {n: c[True] > c[False] for n, c in counts.items() if c[True] != c[False]}

    def _boxes(self, row: int) -> Iterator[tuple[str, Box, bool]]:
        """Yields a row's boxes by finding, and whether the box itself makes that present."""
        drawn = []
        for heading, owner in self._box_cells.items():
            found = label_cells.read_boxes(self.columns[heading][row], in_order=bool(owner))
            drawn += [Entry(owner or entry.label, entry.box) for entry in found]
        parts = {part: or_blank(self.columns[h][row]) for part, h in self._box_numbers.items()}
        if parts.get("left") or parts.get("top"):
            drawn.append(Entry("", label_cells.box_of(parts)))
        for entry in [*drawn, *self._entries(row)]:
            if entry.box:
                for name in self._named(entry.label or self._subject(row)):
                    yield name, entry.box, bool(entry.label) and entry in drawn

    def _subject(self, row: int) -> str:
        """Returns the one finding that a row affirms, which its box must then show."""
        labels = [entry.label for entry in self._entries(row) if entry.label] or [
            h for h in self._findings if self.columns[h][row] and read_flag(h, self.columns[h][row])
        ]
        if len(labels) > 1 and any(map(self._named, labels)):
            raise InputError(
                f"the box may show {labels[0]!r} or {labels[1]!r}. Give each box a row with one "
                "finding, or each finding a column such as nodule_box."
            )
        return labels[0] if labels else ""

    def _cells(self, headings: Iterable[str], rows: Sequence[int]) -> tuple[str, ...]:
        return tuple(self.columns[heading][row] for heading in headings for row in rows)

    def _entries(self, row: int) -> list[Entry]:
        return [entry for h in self._lists for entry in read_entries(self.columns[h][row])]

    def _named(self, label: str) -> list[str]:
        return _findings_in(label, self.asked)

    def _adds_to_list(self, heading: str) -> bool:
        """Returns whether a column says more than the list does, as RSNA's `Target` does not."""
        pairs = set(zip(self.columns[self._lists[0]], self.columns[heading], strict=True))
        return len(pairs) > len(dict(pairs))

    def _refuse_minus_one_for_no(self, filled: Mapping[str, Counter[str]]) -> None:
        """Refuses a -1 that may mean no. CheXpert's, which means uncertain, stands beside zeros."""
        for heading in (*self._flags, *self._answer):
            is_blank_no = self._writes_zeros and "" in self.columns[heading]
            says_no = is_blank_no or _has_zero(heading, filled[heading])
            if not says_no and any(map(label_cells.MINUS_ONE.fullmatch, filled[heading])):
                raise InputError(
                    f"the column {heading!r} has -1 and no 0, so -1 may mean absent or uncertain. "
                    "Write 0 for absent, 'uncertain' for uncertain, or NA for unknown."
                )


def are_lists(cells: Sequence[str], names: Sequence[str]) -> bool:
    """Returns whether a column "Findings" holds lists such as Mass|Edema, and not reports."""

    def is_list(cell: str) -> bool:
        known = (any(counts_for(n, e.label) for n in findings) for e in read_entries(cell))
        return "|" in cell or cell.startswith(("[", "{")) or all(known)

    findings, counts = (*names, *_COMMON), Counter(filter(None, cells))
    lists = [] if any(map(_is_prose, counts)) else list(filter(is_list, counts))
    return not all(map(_is_nothing, lists)) and 2 * sum(counts[c] for c in lists) > counts.total()


@functools.lru_cache(maxsize=2**14)
def _findings_in(label: str, names: tuple[str, ...]) -> list[str]:
    """Returns the findings that a list's entry affirms: "laminar atelectasis" is atelectasis."""
    read = asserted(label.replace("_", " "), names)
    # A broader label does not affirm the narrower one: "Nodule/Mass" need not be a mass.
    return [n for n in names if counts_for(n, label) or (n in read and not counts_for(label, n))]


def _box_columns(columns: Columns, asked: Sequence[str]) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the finding, or "", of each column of whole boxes, and the column of each number."""
    whole, numbers = {}, {}
    for heading in columns:
        if match := _BOX_NUMBER.fullmatch(fold(heading)):
            numbers[label_cells.BOX_KEY[match[1]]] = heading
        match = _BOX_CELL.fullmatch(fold(heading))
        if match and (not match[1] or any(counts_for(name, match[1]) for name in asked)):
            whole[heading] = match[1]
    return whole, numbers if label_cells.is_box(numbers) else {}


def _share_of_flags(cells: Counter[str]) -> float:
    """Returns the share of yes and no among the cells that say something."""
    said = {cell: count for cell, count in cells.items() if not is_unknown(cell)}
    flags = filter(label_cells.is_flag, said)
    return sum(said[cell] for cell in flags) / sum(said.values()) if said else 0.5


def _has_zero(heading: str, cells: Iterable[str]) -> bool:
    return any(label_cells.is_flag(cell) and not read_flag(heading, cell) for cell in cells)


def _is_nothing(label: str) -> bool:
    return any(is_same(label, nothing) for nothing in _NOTHING)


def _says_nothing(cell: str) -> bool:
    """Returns whether a list says that there is no finding, as "Normal" and [] do."""
    entries = read_entries(cell)
    return bool(cell) and not is_unknown(cell) and all(_is_nothing(e.label) for e in entries)


def _is_prose(cell: str) -> bool:
    return cell.endswith(".") or any(len(entry.label) > MAX_NAME for entry in read_entries(cell))


def _contradiction(label: str) -> InputError:
    return InputError(
        f"the rows of this image both affirm and deny {label!r}. If several people read it, add "
        "a column 'reader', and the majority decides."
    )
