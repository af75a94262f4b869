"""From a batch of features to words, on this host's devices."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from cxr_jax import parallel
from cxr_jax.decoding.consensus import Consensus
from cxr_jax.decoding.programs import Decoding, Programs, shift_threshold
from cxr_jax.decoding.rules import Rules
from cxr_jax.errors import InputError
from cxr_jax.models.captioner import Captioner, Images, Variables
from cxr_jax.text.protocols import Protocol
from cxr_jax.text.vocabulary import EOS, PAD, Vocabulary


class Writer:
    def __init__(
        self,
        model: Captioner,
        settings: Decoding,
        protocol: Protocol,
        vocabulary: Vocabulary,
        finding_names: Sequence[str],
    ) -> None:
        if settings.min_length > protocol.max_tokens:
            raise InputError(
                f"decode.min_length is above the protocol's {protocol.max_tokens} tokens"
            )
        self.settings, self.protocol = settings, protocol
        self.vocabulary, self.finding_names = vocabulary, finding_names
        rules = Rules(
            max_length=protocol.max_tokens,
            min_length=settings.min_length,
            no_repeat_ngram=settings.no_repeat_ngram,
        )
        self.programs, jit = Programs(model, settings, rules), parallel.local_devices().split_rows
        self.likeliest, self.samples = jit(self.programs.likeliest), jit(self.programs.samples)
        self.classify, self.explore = jit(self.programs.classify), jit(self.programs.explore)
        self.emphatic, self._attend = jit(self.programs.emphatic), jit(self.programs.attend)

    def write(self, variables: Variables, images: Images) -> Int[np.ndarray, "batch max_length"]:
        if not self.settings.samples:
            return self.likeliest(variables, images)
        return self.consensus(variables, images, [self.settings.sensitivity])[:, 0]

    def consensus(
        self, variables: Variables, images: Images, sensitivities: Sequence[float]
    ) -> Int[np.ndarray, "batch sensitivities max_length"]:
        """The report at each sensitivity, all chosen from one set of samples."""
        probability, threshold, worth = self.classify(variables, images)
        # What asserting a finding adds to its expected F1 is in proportion to this.
        margins = np.stack([probability - shift_threshold(threshold, s) for s in sensitivities], 1)
        gains = self.settings.finding_weight * worth[:, None] * margins
        length = self.protocol.max_tokens
        tokens = np.full((*gains.shape[:2], length), PAD, np.int32)
        texts = self.samples(variables, images), self._told(variables, images)
        for samples, told, study_gains, rows in zip(*texts, gains, tokens, strict=True):
            pool = Consensus([self.vocabulary.decode(s) for s in samples], told, length)
            for gain, row in zip(study_gains.tolist(), rows, strict=True):
                words = pool.choose(
                    dict(zip(self.finding_names, gain, strict=True)), self.settings.edits
                )
                row[: len(words) + 1] = [*self.vocabulary.encode(words), EOS][:length]
        return tokens

    def _told(self, variables: Variables, images: Images) -> list[dict[str, list[list[str]]]]:
        """For each study and finding, what the decoder writes when pressed to report it."""
        if not self.programs.model.decoder.CLASSIFIES or self.settings.emphasis < 2:
            return [{name: [] for name in self.finding_names} for _ in images["views"]]
        return [
            {
                name: [self.vocabulary.decode(row) for row in rows]
                for name, rows in zip(self.finding_names, study, strict=True)
            }
            for study in self.emphatic(variables, images)
        ]

    def text(self, tokens: Int[np.ndarray, " max_length"]) -> str:
        return self.protocol.text(self.vocabulary.decode(tokens))

    def probabilities(self, variables: Variables, images: Images) -> list[dict[str, float]]:
        """Of each finding, for each study. They are empty if the system has no classifier."""
        if not self.programs.model.decoder.CLASSIFIES:
            return [{} for _ in images["views"]]
        rows = self.classify(variables, images).probability.tolist()
        return [dict(zip(self.finding_names, row, strict=True)) for row in rows]

    def attention(
        self, variables: Variables, images: Images, tokens: Int[np.ndarray, "batch max_length"]
    ) -> list[Float[np.ndarray, "words views rows columns"] | None]:
        """Where the model looked as it wrote each word, or None if it does not attend."""
        weights = self._attend(variables, (images, tokens))
        if weights is None:
            return [None] * len(tokens)
        slots = images["views"].shape[1]
        side = round((weights.shape[-1] / slots) ** 0.5)
        grids = weights.reshape(*tokens.shape, slots, side, side)
        studies = zip(grids, tokens, images["views"], strict=True)
        return [grid[: len(self.vocabulary.decode(row)), views] for grid, row, views in studies]
