"""Maps words to ids and back."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self, SupportsInt

from cxr_jax.base.messages import InputError
from cxr_jax.base.storage import read_json, write_json

PAD, BOS, EOS, UNK = 0, 1, 2, 3
SPECIALS = ("<pad>", "<bos>", "<eos>", "<unk>")


class Vocabulary:
    def __init__(self, words: Iterable[str]) -> None:
        self.words = tuple(words)  # SPECIALS first
        self._ids = {word: id_ for id_, word in enumerate(self.words) if id_ >= UNK}

    @classmethod
    def build(cls, token_lists: Iterable[Sequence[str]], min_count: int) -> Self:
        """Keeps the words that are seen at least `min_count` times, commonest first."""
        counts = Counter(itertools.chain.from_iterable(token_lists))
        kept = [word for word, n in counts.items() if n >= min_count and word not in SPECIALS]
        return cls([*SPECIALS, *sorted(kept, key=lambda word: (-counts[word], word))])

    @classmethod
    def load(cls, path: Path) -> Self:
        words = read_json(path)
        is_text = isinstance(words, list) and all(isinstance(word, str) for word in words)
        if not is_text or tuple(words[: len(SPECIALS)]) != SPECIALS:
            raise InputError(f"{path}: not a list of words that starts {', '.join(SPECIALS)}")
        return cls(words)

    def save(self, path: Path) -> None:
        write_json(path, self.words)

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, tokens: Iterable[str]) -> list[int]:
        """Returns the tokens' ids, with neither BOS nor EOS."""
        return [self._ids.get(token, UNK) for token in tokens]

    def decode(self, ids: Iterable[SupportsInt]) -> list[str]:
        """Returns the words before the first EOS or PAD."""
        written = itertools.takewhile(lambda id_: id_ not in (EOS, PAD), map(int, ids))
        return [self.words[id_] for id_ in written]
