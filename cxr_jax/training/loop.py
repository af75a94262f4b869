"""The one trainer: epochs, validation, and resuming."""

import collections
import math
import time
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from cxr_jax import parallel
from cxr_jax.console import progress, say
from cxr_jax.data.batches import FILLER, Plan, Texts, plan_batches
from cxr_jax.data.pipeline import Part
from cxr_jax.errors import InputError
from cxr_jax.experiment import Experiment
from cxr_jax.models.captioner import Variables
from cxr_jax.run_folder import RunFolder
from cxr_jax.training.checkpoints import Checkpoints
from cxr_jax.training.history import History, best_epoch
from cxr_jax.training.initialize import fit_classifier, initial_variables
from cxr_jax.training.self_critical import Critic
from cxr_jax.training.state import State
from cxr_jax.training.step import Batch, Stepper, Totals, Training

VALIDATION_SCORES = ("bleu_4", "rouge_l", "cider", "finding_f1", "distinct")
CHECK_EVERY = 200  # steps between looks at the loss, each of which waits for the devices
INPUT_WAIT = "wait_for_input"  # the name under which a profile shows it


class Trainer:
    """Sees no test study. Each epoch depends only on the seed and the state before it."""

    def __init__(self, experiment: Experiment, train: Part, val: Part) -> None:
        self.experiment, self.train, self.val = experiment, train, val
        self.seed, self.settings = experiment.config.seed, Training(**experiment.config.train)
        self.devices = parallel.all_devices()
        self.train_texts, self.val_texts = self._texts(train), self._texts(val)
        self.scorer = experiment.scorer(val.studies)
        self.steps = math.ceil(len(self.train_texts) / self.settings.batch_size)
        self.stepper = Stepper(
            experiment.model, self.settings, self.steps, self.train_texts.mean_length
        )
        if self.settings.self_critical_epochs:
            rewards = self.settings.cider_reward, self.settings.finding_reward
            self.critic = Critic(experiment.writer, [s.report for s in train.studies], *rewards)

    def initial_state(self) -> State:
        variables = initial_variables(
            self.experiment.model, self.experiment.encoder, self.train, self.seed
        )
        return self.with_classifier(jax.device_get(jax.jit(self.stepper.init)(variables)))

    def with_classifier(self, state: State) -> State:
        if not self.experiment.model.decoder.CLASSIFIES:
            return state
        classifier = fit_classifier(self.experiment, state.variables, self.train, self.val)
        return state._replace(constants={**state.constants, "classifier": classifier})

    def fit(self, run: RunFolder, state: State) -> Variables:
        """Trains to the end from the latest checkpoint, or else `state`. Returns the best model."""
        checkpoints, history = Checkpoints(run.checkpoints), History()
        total, select = (
            self.settings.epochs + self.settings.self_critical_epochs,
            self.settings.select,
        )
        if latest := checkpoints.latest():
            state, history = checkpoints.restore(latest, state)
            say(f"Resuming after epoch {latest} of {total}")
        state = self.devices.replicate(state)
        for epoch in progress(range(len(history) + 1, total + 1), "Training", unit="epoch"):
            started = time.perf_counter()
            state, totals = self.run_epoch(state, epoch)
            record = {"epoch": epoch, **_averages(totals, epoch)}
            if self.experiment.encoder.tail:  # the features have moved under the classifier
                state = self.devices.replicate(self.with_classifier(jax.device_get(state)))
            record |= self.validate(state, epoch)
            history.append({**record, "seconds": round(time.perf_counter() - started, 2)})
            checkpoints.save(state, history, best_epoch(history, select))
            run.write_history(history)
            say("  ".join(f"{name} {value:.4g}" for name, value in history[-1].items()))
        run.write_history(history)
        say(f"Keeping epoch {best_epoch(history, select)}, the best by {select}")
        return checkpoints.restore(best_epoch(history, select), state)[0].variables

    def run_epoch(self, state: State, epoch: int, steps: int | None = None) -> tuple[State, Totals]:
        texts, rng = self.train_texts, np.random.default_rng([self.seed, epoch])
        plan = self._plan(texts, rng)[:steps]
        key, totals = self.devices.replicate(
            (np.asarray(jax.random.PRNGKey(self.seed)), np.zeros(3, np.float32))
        )
        self_critical = epoch > self.settings.epochs
        batches = self._batches(self.train, texts, plan)
        if not self_critical:
            batches = self._prefetch(batches)
        for index, rows in enumerate(progress(plan, f"Epoch {epoch}", leave=False, delay=2)):
            with jax.profiler.StepTraceAnnotation("train", step_num=index):
                with jax.profiler.TraceAnnotation(INPUT_WAIT):
                    batch = next(batches)
                if self_critical:
                    variables = {"params": state.params, "constants": state.constants}
                    noise = rng.integers(2**32, size=2, dtype=np.uint32)
                    batch = self.critic.revise(
                        variables, batch, texts.study[parallel.my_share(rows)], noise
                    )
                    batch = self.devices.shard(batch)
                state, totals = self.stepper.train(state, totals, batch, key)
            if (index + 1) % CHECK_EVERY == 0:
                _averages(totals, epoch)
        return state, totals

    def validate(self, state: State, epoch: int) -> dict[str, Any]:
        """On decoded reports too: the loss can fall while the output collapses to one report."""
        texts, writer = self.val_texts, self.experiment.writer
        plan = self._plan(texts, np.random.default_rng(0))
        totals = self.devices.replicate(np.zeros(3, np.float32))
        for batch in self._prefetch(self._batches(self.val, texts, plan, texts.longest)):
            totals = self.stepper.measure(state.variables, totals, batch)
        record = _averages(totals, epoch)
        variables = parallel.local_devices().replicate(jax.device_get(state.variables))
        tokens = self.val.map(
            lambda images: writer.likeliest(variables, images),
            writer.settings.batch_size,
            "Validating",
        )
        scores = self.scorer.scores([writer.text(row) for row in tokens])
        record |= {name: scores[name] for name in VALIDATION_SCORES}
        return {f"val_{name}": value for name, value in record.items()}

    def _texts(self, part: Part) -> Texts:
        experiment, reports = self.experiment, [study.report for study in part.studies]
        return Texts(reports, experiment.protocol, experiment.vocabulary, experiment.finding_names)

    def _plan(self, texts: Texts, rng: np.random.Generator) -> Plan:
        """With filler rows, if the devices cannot share a batch evenly."""
        size = self.settings.batch_size
        filler = (0, 0), (0, self.devices.round_up(size) - size)
        return np.pad(plan_batches(texts.buckets, size, rng), filler, constant_values=FILLER)

    def _batches(self, part: Part, texts: Texts, plan: Plan, length: int = 0) -> Iterator[Batch]:
        """This host's rows of each batch. One `length` for all saves a compilation a bucket."""
        mine = plan[:, parallel.my_share(range(plan.shape[1]))]
        for rows, my_rows, images in zip(plan, mine, part.stream(texts.study[mine]), strict=True):
            yield {"images": images, **texts.batch(my_rows, length or texts.length(rows))}

    def _prefetch(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Starts each transfer to the devices one step before its use."""
        waiting: collections.deque[Batch] = collections.deque()
        for batch in batches:
            waiting.append(self.devices.shard(batch))
            if len(waiting) > 1:
                yield waiting.popleft()
        yield from waiting


def _averages(totals: Totals, epoch: int) -> dict[str, Any]:
    surprise, correct, words = np.asarray(totals).tolist()
    if not math.isfinite(surprise):
        raise InputError(
            f"the loss became NaN or infinite in epoch {epoch}. Earlier checkpoints are whole. "
            "Try a lower train.learning_rate, in a new run folder."
        )
    return {"loss": surprise / words, "accuracy": correct / words}
