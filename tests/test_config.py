"""Finding one's way among the keys, and parts from outside the package."""

import dataclasses
import json
import re
import sys
from collections.abc import Callable
from unittest import mock

import pytest
from run_kit import ROOT, TINY, command, metrics, own_registries, refusal, reports, save_phantom

import cxr_jax
from cxr_jax.base.plugins import shipped_configs
from cxr_jax.base.settings import SHARE, setting
from cxr_jax.cli import main
from cxr_jax.config import base_config, load_config, override, parts
from cxr_jax.decoding.generator import Generator
from cxr_jax.encoders.families import families
from cxr_jax.encoders.families import register as register_family
from cxr_jax.experiment import Setup
from cxr_jax.models.decoder import Decoder
from cxr_jax.models.decoders import get_system, register, systems
from cxr_jax.store.folder import RunFolder
from cxr_jax.store.formats import FORMAT_VERSION
from tools.write_config_page import PAGE, page


@pytest.fixture(autouse=True)
def forget_what_is_registered():
    with own_registries():
        yield


def example(name, folder):
    """The last one on a page of the docs."""
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text(), re.S)[-1]
    (folder / "example.py").write_text(code)
    return folder / "example.py"


def test_the_example_of_adding_an_encoder(tmp_path):
    plugin, run = example("encoders.md", tmp_path), tmp_path / "run"
    with mock.patch.dict(families()):
        main(
            [
                "--config=demo",
                *TINY,
                f"--plugin={plugin}",
                "--config.encoder.name=patches",
                f"--workdir={run}",
            ]
        )
    assert metrics(run)["test"]["bleu_1"] > 0
    assert "needs patches, from the plugin example.py" in refusal("evaluate", f"--workdir={run}")
    id_, expected = next(iter(reports(run).items()))
    image = save_phantom(int(id_[-5:]), tmp_path / "chest.png")
    assert cxr_jax.load(run, plugin=plugin).generate([image])[0].text == expected


def test_a_system_may_bring_its_own_generator(tmp_path):
    class Signed(Generator):
        def generate(self, variables, images, options):
            outputs = super().generate(variables, images, options)
            return [dataclasses.replace(x, text=f"{x.text} Pulmonary edema.") for x in outputs]

    with mock.patch.dict(systems()):
        register("signed", generator=Signed)(get_system("lstm").decoder)
        main(["--config=demo:signed", *TINY, "--config.train.epochs=1", f"--workdir={tmp_path}"])
        [report] = cxr_jax.load(tmp_path).generate([save_phantom(0, tmp_path / "chest.png")])
    assert all(text.endswith("edema.") for text in reports(tmp_path).values())
    assert "edema" in report.findings


def test_the_weights_and_the_size_follow_the_encoder_unless_they_are_set():
    def encoder(spec, **flags):
        config = override(load_config(spec)[0], {f"encoder.{k}": v for k, v in flags.items()})
        return config.encoder.weights, config.encoder.image_size

    assert (
        encoder("iu_xray")
        == encoder("iu_xray:grounded", name="vgg16")
        == ("timm/vgg16.tv_in1k", 224)
    )
    assert encoder("iu_xray:grounded", image_size="112") == ("facebook/dinov2-small", 112)
    assert encoder("demo", name="vgg16") == ("random", 64)


def test_help_lists_the_configs_and_config_what_is_registered(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    assert "iu_xray_nih" in capsys.readouterr().out
    main(["config", "demo"])
    assert {*systems(), *families()} <= set(re.findall(r"\w+", capsys.readouterr().out))


def test_the_page_is_what_the_keys_declare():
    assert PAGE.read_text() == page(), "run tools/write_config_page.py"
    assert all(f"`{name}` | " in page() for name in shipped_configs())
    for system in systems():
        assert all(x.meaning for keys in parts(system, "vgg16").values() for x in keys.values())


def test_the_command_says_which_part_each_key_sets(capsys):
    main(["config", "demo:grounded", "--config.seed=3"])
    printed = dict(part.split("\n", 1) for part in capsys.readouterr().out.split("\n\n"))
    assert re.search(r"^seed = 3 +# Seeds", printed["# The run"], re.M)
    assert "decode.style = careful" in printed["# The classifier"]
    assert "classifier.epochs = 3" in printed["# The classifier"]
    assert "train.epochs = 20" in printed["# The decoder's training"]


def test_python_may_pass_a_config_or_a_name_and_values_as_they_are(any_dinov2):
    config, name = load_config(base_config("phantoms", "grounded"))
    assert name == "phantoms-grounded" and load_config(ROOT / "configs/demo.py")[1] == "demo"
    config = override(config, {"train.learning_rate": 1, "data.source": ROOT, "seed": "2"})
    assert (config.train.learning_rate, config.data.source, config.seed) == (1.0, str(ROOT), 2)
    config.encoder.imge_size = 3
    with pytest.raises(cxr_jax.InputError, match=r"Did you mean encoder\.image_size"):
        override(config, {})


@pytest.fixture
def own_fields():
    """A config with a plugin's decoder and encoder, whose fields share some of our names."""

    class Mine(Decoder):
        width: int = 8
        bias: float = -1.0
        rank: int = 5000
        sizes: tuple[int, ...] = (1, 2)
        kinds: tuple[str, ...] = ()
        limit: int | None = None
        activation: Callable = abs
        gain: float = setting(0.5, "Scales the state", SHARE)

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Shifted(families()["small"]):
        shift: float = -0.5
        layers: tuple[int, ...] = (1,)

    register("mine")(Mine)
    register_family("shifted")(Shifted)
    config = base_config("phantoms", "mine")
    config.encoder.name = "shifted"
    return config


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("model.bias", "-2", -2.0),
        ("model.rank", "-3", -3),
        *(("model.sizes", text, (3, -4)) for text in ("3,-4", "(3, -4)", "[3,-4]")),
        ("model.sizes", "3", (3,)),
        ("model.sizes", "", ()),
        ("model.kinds", "relu,tanh", ("relu", "tanh")),
        ("model.limit", "7", 7),
        ("encoder.shift", "-1e-3", -0.001),
        ("encoder.layers", "2,3", (2, 3)),
    ],
)
def test_a_plugins_own_field_is_set_and_stored(own_fields, key, text, value, tmp_path):
    config = override(own_fields, {key: text})
    header = {"format_version": FORMAT_VERSION, "config": config.to_dict()}
    (tmp_path / "config.json").write_text(json.dumps(header))
    assert repr(config[key]) == repr(RunFolder(tmp_path).config()[key]) == repr(value)


def test_a_config_file_sets_an_encoders_own_options(own_fields):
    assert override(own_fields, {}).encoder.layers == (1,)
    own_fields.encoder.shift, own_fields.encoder.layers = 2, [4]
    [part] = Setup(override(own_fields, {})).encoder.parts
    assert (part.shift, part.layers) == (2.0, (4,))


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        ("model.sizes", "1,b", "not of type int"),
        ("model.width", "0", "at least 1"),
        ("model.gain", "1", "0 to below 1"),
        ("model.bias", "nan", "must be a number"),
        ("model.activation", "relu", "no such key"),
        ("train.learning_rate", "inf", "above 0, and at most"),
        ("train.schedule", "steps", "choose constant or cosine"),
        ("classifier.epochs", "-1", "at least 0"),
    ],
)
def test_a_value_out_of_bounds_is_refused(own_fields, key, text, cause):
    with pytest.raises(cxr_jax.InputError, match=cause):
        override(own_fields, {key: text})


def test_a_mistyped_system_is_refused_with_its_nearest_match_before_tensorflow_loads():
    script = "import sys; sys.modules['tensorflow'] = None\n"
    script += "from run_kit import refusal; print(refusal('--config=demo:gronded'))"
    said = command(program=[sys.executable, "-c", script], PYTHONPATH=ROOT / "tests")
    assert "Did you mean grounded?" in said
