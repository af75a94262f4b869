"""`lm`'s training and greedy decoding, with a random Llama of the size of SmolLM2-135M."""

import functools
import tempfile

import jax
import numpy as np
import torch
from flax.traverse_util import flatten_dict

from cxr_jax.base import cpu, devices
from cxr_jax.config import base_config, override
from cxr_jax.encoders.images import Images
from cxr_jax.experiment import Experiment, pick
from cxr_jax.findings.names import GROUPS
from cxr_jax.text.subwords import tiny_tokenizer
from cxr_jax.text.vocabulary import EOS, SPECIALS
from cxr_jax.training.batches import Batch
from cxr_jax.training.step import Stepper, Training, no_totals
from tools.against_cpu import TOLERANCES, WORDS, distance
from tools.races.race import Course, Race, Runner
from tools.twins.form import Form

PIECES, LENGTH = 1700, 42  # about those of IU X-Ray's findings: the vocabulary, and a report
GRID = 8, 8, 1152  # of DINOv2-small's features
SMOL = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
SHRUNK = {"hidden_size": 36, "intermediate_size": 32, "num_hidden_layers": 2}


@functools.cache
class Races:
    """The product's model as `configs/iu_xray.py:lm` builds it, with every token of its prompt."""

    def __init__(self, course: Course) -> None:
        import transformers

        self.course, self.rng = course, np.random.default_rng(0)
        self.length, self.folder = 6 if course.shrunk else LENGTH, tempfile.TemporaryDirectory()
        tokenizer, pieces = tiny_tokenizer(), [f"piece{n}" for n in range(PIECES)]
        tokenizer.add_tokens(pieces)
        tokenizer.save(f"{self.folder.name}/tokenizer.json")
        torch.manual_seed(0)
        transformers.logging.disable_progress_bar()
        self.llama = transformers.LlamaForCausalLM(
            transformers.LlamaConfig(
                **SHRUNK if course.shrunk else SMOL,
                num_attention_heads=9,
                num_key_value_heads=3,
                vocab_size=tokenizer.get_vocab_size(),  # the rest is never read
                tie_word_embeddings=True,
                initializer_range=0.2 if course.shrunk else 0.02,
            )
        )
        self.llama.save_pretrained(self.folder.name)

        changes = {"precision": course.precision, "model.weights": self.folder.name}
        changes |= {"encoder.weights": "random"}  # the features are drawn, not computed
        changes |= dict.fromkeys(["model.max_tokens", "decode.min_length"], str(self.length))
        config = override(base_config("iu_xray", "lm"), changes)
        self.experiment = Experiment(
            config, finding_names=GROUPS, vocabulary=WORDS, wording={"pieces": pieces}
        )
        self.model = model = self.experiment.captioner
        shapes = jax.eval_shape(
            model.init, jax.random.key(0), *self._inputs(1), np.ones((1, 2), int)
        )
        self.variables = {  # fresh adapters would be zero, and so hide a twin's mistakes
            "params": jax.tree.map(lambda x: 0.02 * self._normal(x.shape), shapes["params"]),
            "constants": jax.tree.map_with_path(
                lambda path, x: np.full(x.shape, path[-1].key == "scale", np.float32),
                shapes["constants"],
            ),
        }

    def train(self) -> Race:
        cpu.use_one_device(self.model.decoder.ONE_CPU_DEVICE)
        config, everywhere = self.experiment.config, devices.all_devices()
        rows, frozen = config.train.batch_size, self.experiment.frozen(everywhere)
        tokens = self.rng.integers(len(SPECIALS), PIECES, (rows, self.length), np.int32)
        tokens[:, -1] = EOS
        images, findings = self._inputs(rows)
        batch = everywhere.shard(Batch(images, findings, tokens, np.arange(rows)))
        stepper = Stepper(self.model, pick(Training, config.train), 1000, self.length, frozen)
        state = jax.device_get(jax.jit(stepper.init)(self.variables))
        carry, key = everywhere.replicate(((state, no_totals()), jax.random.PRNGKey(0)))

        def ours() -> None:
            nonlocal carry
            with jax.profiler.StepTraceAnnotation("train"):
                carry = jax.block_until_ready(stepper.train(*carry, batch, key))

        @functools.cache
        def gradients() -> dict[str, np.ndarray]:
            """Without dropout, whose random bits differ between the libraries."""
            gradient = jax.grad(
                lambda own, frozen: stepper.loss(self.model, own | frozen, batch, key)[0]
            )
            found = jax.jit(devices.without_tf32(gradient))(self.variables, frozen)
            return flatten_dict(jax.device_get(found["params"]["decoder"]), sep="/")

        def twin(form: Form) -> tuple[Runner, float]:
            twin, divisor = self._twin(form), rows * self.length
            inputs = (
                self.course.tensor(images.features[0]["grid"]),
                self.course.tensor(tokens).long(),
            )
            twin.for_training()
            form.ready(lambda: twin.backward(*inputs, 0.0, divisor))
            theirs = {name: x.cpu() for name, x in twin.gradients().items()}

            def step() -> float:
                twin.backward(*inputs, config.model.dropout, divisor)
                twin.update(config.train.clip_norm)
                return twin.params[0].flatten()[0].item()

            return step, distance({name: gradients()[name] for name in theirs}, theirs)

        # A frozen matrix takes part in two products, and an adapter in three.
        flops = rows * self._tokens * (4.0 * self._frozen_size + 6.0 * self._adapters_size)
        return self._race(ours, twin, rows, flops, TOLERANCES)

    def decode(self, rows: int) -> Race:
        cpu.use_one_device(self.model.decoder.ONE_CPU_DEVICE)
        local, (images, findings) = devices.local_devices(), self._inputs(rows)
        placed = local.replicate(self.variables) | self.experiment.frozen(local)

        def ours() -> np.ndarray:
            return self.experiment.generator.likeliest(placed, images, findings)

        written = functools.cache(ours)

        def twin(form: Form) -> tuple[Runner, float]:
            twin, grid = self._twin(form), self.course.tensor(images.features[0]["grid"])
            twin.for_decoding()
            write, warm = functools.partial(twin.generate, length=self.length), []
            form.ready(lambda: warm.extend(form.each(write, grid)))
            texts = self.course.tensor(written()).long(), torch.cat(warm)
            error = max(twin.regret(grid, each) for each in texts)
            return lambda: torch.cat(form.each(write, grid)).cpu(), error

        flops = 2.0 * rows * self._tokens * self._frozen_size
        return self._race(
            ours, twin, rows, flops, {"float32": 1e-3, "bfloat16": 0.05}, compiles=False
        )

    def _race(self, ours, twin, rows: int, flops: float, tolerances: dict, **more) -> Race:
        return Race(
            ours=ours, twin=twin, batch_sizes=(rows,), items=rows, unit="reports", flops=flops,
            tolerance=tolerances[self.course.precision], graphs=False, **more,
        )  # fmt: skip

    def _twin(self, form: Form):
        from tools.twins.lm import LanguageModel  # only it needs `peft`

        lm = self.experiment.language_model
        variables = self.variables | self.experiment.frozen(devices.local_devices())
        decoder = self.model.bind(variables).decoder
        text = np.array([lm.ends[0], *decoder.named(np.ones((1, len(GROUPS))))[0].tolist()])
        return LanguageModel(self.llama, self.variables, form, decoder.ids, text, decoder.grid)

    def _inputs(self, rows: int) -> tuple[Images, np.ndarray]:
        grid = self._normal((rows, 2, *GRID)).astype(np.float16)
        images = Images(({"grid": grid},), np.ones((rows, 2), bool))
        return images, np.ones((rows, len(GROUPS)), np.float32)

    def _normal(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.rng.standard_normal(shape, np.float32)

    @property
    def _tokens(self) -> int:
        return 1 + 2 * self.model.decoder.grid**2 + self.model.decoder.finding_tokens + self.length

    @property
    def _frozen_size(self) -> int:
        net = self.experiment.language_model.net
        return net.depth * sum(inputs * outputs for inputs, outputs in net.projections.values())

    @property
    def _adapters_size(self) -> int:
        return sum(x.size for x in self.variables["params"]["decoder"]["llama"].values())
