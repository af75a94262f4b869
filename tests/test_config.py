"""Finding one's way among the keys, and parts from outside the package."""

import dataclasses
import re
import sys
from unittest import mock

import pytest
from run_kit import ROOT, TINY, command, metrics, refusal, reports, save_phantom

import cxr_jax
from cxr_jax.base.storage import flatten
from cxr_jax.cli import main
from cxr_jax.config import base_config, load_config, override
from cxr_jax.config_keys import MEANINGS
from cxr_jax.decoding.generator import Generator
from cxr_jax.encoders.families import families
from cxr_jax.models.decoders import get_system, register, systems


@pytest.fixture(autouse=True)
def forget_what_is_registered():
    with mock.patch.dict(families()):
        yield


def example(page, folder):
    """The last one on a page of the docs."""
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)[-1]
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


def test_every_key_has_a_meaning_here_and_in_the_docs(capsys):
    keys = {key for name in systems() for key, _ in flatten(base_config("iu_xray", name).to_dict())}
    assert keys == MEANINGS.keys()
    page = (ROOT / "docs/configuration.md").read_text().partition("## Keys")[2]
    assert dict(re.findall(r"^\| `([a-z_.7]+)` \|.*?\| (.*) \|$", page, re.M)) == MEANINGS
    main(["config", "demo:grounded", "--config.seed=3"])
    assert re.search(
        r"^seed = 3 +# Seeds.*^decode.style = careful", capsys.readouterr().out, re.M | re.S
    )


def test_a_mistyped_system_is_refused_with_its_nearest_match_before_tensorflow_loads():
    script = "import sys; sys.modules['tensorflow'] = sys.modules['orbax'] = None\n"
    script += "from run_kit import refusal; print(refusal('--config=demo:gronded'))"
    said = command(program=[sys.executable, "-c", script], PYTHONPATH=ROOT / "tests")
    assert "Did you mean grounded?" in said
