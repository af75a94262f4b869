"""Tuning DINOv2's last blocks on labels: from bytes on the host, through augmentation, to a step.

The classifier's own scores are held constant, so that the twin need not have one.
"""

import copy
import functools
import tempfile

import jax
import numpy as np
import torch
from torch.nn import functional as F

from cxr_jax.base import cpu, devices
from cxr_jax.config import base_config, override
from cxr_jax.encoders.trunk import StudyTrunk
from cxr_jax.experiment import Experiment
from cxr_jax.findings.names import GROUPS
from cxr_jax.models.backbone import TAIL
from cxr_jax.training.augment import standard, vary
from cxr_jax.training.batches import Feed, LabelBatch, Labelled
from cxr_jax.training.step import no_totals
from cxr_jax.training.tuning import HEAD, LabelStepper
from tools.against_cpu import WORDS, distance, random_classifier
from tools.races.encoders import dinov2_flops, random_dinov2
from tools.races.race import Course, Race, Runner
from tools.twins import encoders as twins
from tools.twins.form import Form

TUNED_BLOCKS = 2
# The frozen blocks' output is rounded to float16 in the product alone.
TOLERANCES = {"float32": 5e-3, "bfloat16": 0.1}


def pixel_train(course: Course) -> Race:
    with tempfile.TemporaryDirectory() as folder:
        network = random_dinov2(course, folder)
        size, depth = network.config.image_size, network.config.num_hidden_layers
        changes = {"precision": course.precision, "encoder.weights": folder}
        changes |= {"encoder.image_size": str(size), "encoder.finetune_blocks": str(TUNED_BLOCKS)}
        config = override(base_config("iu_xray", "grounded"), changes)
        experiment = Experiment(config, finding_names=GROUPS, vocabulary=WORDS)
        cpu.use_one_device(experiment.decoder_class.ONE_CPU_DEVICE)
        encode, backbone = StudyTrunk(experiment.encoder, experiment.dtype), experiment.backbone
        variables = backbone.pretrained(jax.jit(backbone.fresh_variables)(jax.random.key(0)))

    rng, rows = np.random.default_rng(0), 4 if course.shrunk else config.classifier.batch_size
    cells, channels = experiment.cells_shape
    head = 0.02 * rng.standard_normal((channels, len(GROUPS)), np.float32)
    variables["params"][HEAD] = head
    classifier = random_classifier(cells, channels).classifier
    calibration = classifier.calibration
    calibration = calibration._replace(
        **{name: 0 * getattr(calibration, name) for name in ("slope", "centre", "intercept")}
    )
    everywhere = devices.all_devices()
    frozen = everywhere.replicate({"classifier": classifier._replace(calibration=calibration)})

    pixels = rng.integers(256, size=(rows, 1, size, size), dtype=np.uint8)
    labels = np.float32(rng.random((rows, len(GROUPS))) < 0.3)
    examples, pictures = Labelled(labels, 0 * labels), np.arange(rows, dtype=np.uint32)
    stepper = LabelStepper(experiment, Feed(examples, lambda *_: iter(()), rows), frozen)
    state = jax.device_get(jax.jit(stepper.init)(variables))
    carry, key = everywhere.replicate(((state, no_totals()), jax.random.PRNGKey(0)))

    def batch() -> LabelBatch:
        varied = np.asarray(vary(standard, pixels, np.uint32(0), pictures[:, None]))
        images = encode(varied, np.ones((rows, 1), bool))
        return everywhere.shard(examples.batch(images, np.arange(rows), 0))

    def ours() -> None:
        nonlocal carry
        with jax.profiler.StepTraceAnnotation("train"):
            carry = jax.block_until_ready(stepper.train(*carry, batch(), key))

    @functools.cache
    def gradient() -> np.ndarray:
        """That of a matrix in the first tuned block, which the later layers lead back to."""

        def loss(params: dict, batch: LabelBatch) -> jax.Array:
            return stepper.loss(backbone, variables | frozen | {"params": params}, batch, key)[0]

        found = jax.jit(devices.without_tf32(jax.grad(loss)))(state.params, batch())
        return np.asarray(found[TAIL][f"block{depth - TUNED_BLOCKS}"]["up"]["kernel"])

    def twin(form: Form) -> tuple[Runner, float]:
        model = copy.deepcopy(network).to(form.device).requires_grad_(False)
        tuned = model.encoder.layer[-TUNED_BLOCKS:]
        weights = course.tensor(head)
        params = [x.requires_grad_() for x in (weights, *tuned.parameters())]
        params += model.layernorm.requires_grad_().parameters()
        optimizer = torch.optim.Adam(params, config.classifier.learning_rate, fused=True)
        for layer in model.encoder.layer:  # one compiled block serves all
            layer.forward = form.compile(layer.forward)
        grids = twins.DINOv2(model, experiment.encoder.parts[0].chosen_layers).to(form.device)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(0), pictures)
        draws = np.array([jax.random.uniform(each, (6,), minval=-1) for each in keys])

        def gradients(pixels, draws, labels) -> tuple[torch.Tensor, ...]:
            with torch.autocast(form.device, torch.bfloat16, form.dtype == torch.bfloat16):
                pooled = grids(twins.augment(pixels, draws)).float().mean((1, 2))
            loss = F.binary_cross_entropy_with_logits(pooled @ weights, labels, reduction="sum")
            return torch.autograd.grad(loss / examples.labels.size, params)

        def backward() -> None:
            shares = form.each(gradients, *map(course.tensor, (pixels[:, 0], draws, labels)))
            for param, each in zip(params, zip(*shares, strict=True), strict=True):
                param.grad = functools.reduce(torch.Tensor.add_, each).contiguous()

        def step() -> float:
            backward()
            torch.nn.utils.clip_grad_norm_(params, config.train.clip_norm, foreach=True)
            optimizer.step()
            return weights[0, 0].item()

        form.ready(backward)
        return step, distance(gradient(), tuned[0].mlp.fc1.weight.grad.T.cpu())

    return Race(
        ours=ours, twin=twin, items=rows, unit="images", graphs=False,
        batch_sizes=(rows,) if course.shrunk or course.device != "cpu" else (4, rows),
        tolerance=TOLERANCES[course.precision],
        flops=rows * dinov2_flops(network.config, depth + 2 * TUNED_BLOCKS),
    )  # fmt: skip
