"""Training and beam search, on synthetic features and reports of IU X-Ray's sizes."""

import dataclasses
import functools
from collections.abc import Mapping

import jax
import numpy as np
import torch
from flax.traverse_util import flatten_dict

from cxr_jax.base import cpu, devices
from cxr_jax.config import base_config, override
from cxr_jax.encoders.images import Images
from cxr_jax.experiment import Experiment, pick
from cxr_jax.findings.names import GROUPS
from cxr_jax.text.vocabulary import EOS, SPECIALS, Vocabulary
from cxr_jax.training.batches import Batch, bucket_lengths, plan_batches
from cxr_jax.training.step import Stepper, Training, no_totals
from tools.against_cpu import TOLERANCES, distance
from tools.races.race import Course, Race, Runner
from tools.twins.decoder import Twin
from tools.twins.form import Form
from tools.twins.gpt2 import ConditionedGPT2
from tools.twins.lstm import AttentionLSTM

REGIONS, CHANNELS, WORDS, LONGEST, BEAMS = 98, 512, 763, 60, 3
MEAN_LENGTH, LENGTH_DEVIATION = 38, 14  # of IU X-Ray's findings in tokens, with EOS
COMMON = {
    "data.protocol": "r2gen",
    "decode.beam_size": BEAMS,
    "decode.no_repeat_ngram": 0,
    "decode.min_length": 1,
    "train.weight_decay": 0,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class System:
    name: str
    twin: type[Twin]
    settings: Mapping[str, object]
    shrunk: Mapping[str, object]
    train_batches: int
    # Multiply-adds of the products: for a study, for a token, and more for a token in training.
    study_macs: int
    token_macs: int
    training_macs: int = 0


LSTM = System(
    name="lstm_attention",
    twin=AttentionLSTM,
    settings={},
    shrunk={"model.width": 16, "model.attention_width": 8},
    train_batches=6,
    study_macs=REGIONS * (CHANNELS + 256) * 256,
    token_macs=256 * (256 + 2 * REGIONS + 8 * 256 + WORDS),
    training_macs=4 * 256**2,
)
TRANSFORMER = System(
    name="cdgpt2",
    twin=ConditionedGPT2,
    settings={"model.weights": "random", "model.layers": 2},
    shrunk={"model.width": 64, "model.heads": 1, "model.layers": 1},
    train_batches=2,
    study_macs=2 * 2 * 768 * (REGIONS * CHANNELS + 11 * 768),
    token_macs=768 * (2 * (12 * 768 + 2 * (REGIONS + 11 + MEAN_LENGTH // 2)) + WORDS),
)


class Races:
    """The product's model as `configs/iu_xray.py` builds it, a batch, and fresh variables."""

    def __init__(self, system: System, course: Course) -> None:
        self.system, self.course, self.rng = system, course, np.random.default_rng(0)
        changes = COMMON | system.settings | {"precision": course.precision}
        changes |= system.shrunk | {"train.batch_size": 4} if course.shrunk else {}
        config = base_config("iu_xray", system.name)
        config = override(config, {key: str(value) for key, value in changes.items()})
        words = Vocabulary([*SPECIALS, *map(str, range(WORDS - len(SPECIALS)))])
        self.experiment = Experiment(config, finding_names=GROUPS, vocabulary=words)
        cpu.use_one_device(self.experiment.decoder_class.ONE_CPU_DEVICE)
        self.rows = config.train.batch_size
        grid = self.rng.normal(size=(self.rows, 2, 7, 7, CHANNELS)).clip(0).astype(np.float16)
        self.images = Images(({"grid": grid},), np.ones((self.rows, 2), bool))
        self.inputs = course.tensor(grid), course.tensor(self.images.views)
        fresh = jax.jit(self.experiment.captioner.fresh_variables)
        self.variables = jax.device_get(fresh(jax.random.key(0)))

    def train(self) -> Race:
        model, config, system = self.experiment.captioner, self.experiment.config, self.system
        texts = self._texts(1 if self.course.shrunk else system.train_batches)
        stepper = Stepper(model, pick(Training, config.train), len(texts), MEAN_LENGTH)
        everywhere = devices.all_devices()
        findings = np.zeros((self.rows, len(self.experiment.finding_names)), np.float32)
        batches = [
            everywhere.shard(Batch(self.images, findings, t, np.arange(self.rows))) for t in texts
        ]
        state = jax.device_get(jax.jit(stepper.init)(self.variables))
        carry = everywhere.replicate((state, no_totals()))
        key = everywhere.replicate(jax.random.PRNGKey(0))

        def ours() -> None:
            nonlocal carry
            for batch in batches:
                with jax.profiler.StepTraceAnnotation("train"):
                    carry = stepper.train(*carry, batch, key)
            jax.block_until_ready(carry)

        @functools.cache
        def gradients() -> dict[str, np.ndarray]:
            """Without dropout, whose random bits differ between the libraries."""
            gradient = jax.grad(lambda *inputs: stepper.loss(model, *inputs)[0])
            found = jax.jit(devices.without_tf32(gradient))(self.variables, batches[0], key)
            return flatten_dict(jax.device_get(found["params"]["decoder"]), sep="/")

        def twin(form: Form) -> tuple[Runner, float]:
            twin = system.twin(self.variables, form, MEAN_LENGTH)
            targets = [self.course.tensor(text).long() for text in texts]
            theirs = twin.gradients(*self.inputs, targets[0], 0.0)
            error = distance(gradients(), {name: x.cpu() for name, x in theirs.items()})

            def steps() -> torch.Tensor:
                for target in targets:
                    found = twin.gradients(*self.inputs, target, config.model.dropout)
                    twin.update(found, config.train.clip_norm)
                return next(iter(twin.params.values())).detach().flatten()[0]

            work = form.ready(steps)
            return lambda: work().item(), error

        reports, tokens = self.rows * len(texts), sum(map(np.count_nonzero, texts))
        macs = reports * system.study_macs + tokens * (system.token_macs + system.training_macs)
        return self._race(ours, twin, reports, 6.0 * macs, TOLERANCES)

    def beam(self) -> Race:
        placed, system = devices.local_devices().replicate(self.variables), self.system
        generator = self.experiment.generator

        def ours() -> np.ndarray:
            return generator.likeliest(placed, self.images, generator.nothing(self.images))

        def twin(form: Form) -> tuple[Runner, float]:
            twin, inputs = system.twin(self.variables, form, MEAN_LENGTH), self.inputs
            work = form.ready(lambda: twin.beam_search(*inputs, WORDS, BEAMS, LONGEST - 1))
            grid = torch.from_numpy(self.images.features[0]["grid"].copy())

            def run() -> np.ndarray:
                inputs[0].copy_(grid)
                return work().cpu().numpy()

            if self.course.precision == "float32":  # the share of reports that differ at all
                return run, float((ours() != run()).any(1).mean())
            # Random weights make many near ties, and bfloat16 turns one in most reports.
            # The reports must still be as likely.
            judge = system.twin(self.variables, dataclasses.replace(form, compiled=False), 1)
            losses = (judge.loss_per_word(*inputs, self.course.tensor(f())) for f in (ours, run))
            return run, distance(*losses)

        macs = self.rows * (system.study_macs + BEAMS * (LONGEST - 1) * system.token_macs)
        return self._race(ours, twin, self.rows, 2.0 * macs, {"float32": 0.07, "bfloat16": 0.02})

    def _race(self, ours, twin, reports: int, flops: float, tolerances: dict) -> Race:
        splits = (2, 1) if self.course.device == "cpu" and not self.course.shrunk else (1,)
        return Race(
            ours=ours, twin=twin, batch_sizes=tuple(self.rows // n for n in splits),
            tolerance=tolerances[self.course.precision],
            items=reports, unit="reports", flops=flops,
        )  # fmt: skip

    def _texts(self, batches: int) -> list[np.ndarray]:
        shape = (MEAN_LENGTH / LENGTH_DEVIATION) ** 2
        lengths = self.rng.gamma(shape, MEAN_LENGTH / shape, batches * self.rows)
        lengths = lengths.clip(5, 8 if self.course.shrunk else LONGEST).astype(int)
        buckets, texts = bucket_lengths(lengths, LONGEST), []
        for rows in plan_batches(buckets, self.rows, self.rng):
            left = lengths[rows, None] - np.arange(buckets[rows].max())
            words = self.rng.integers(len(SPECIALS), WORDS, left.shape)
            texts.append(np.select([left > 1, left == 1], [words, EOS]).astype(np.int32))
        return texts
