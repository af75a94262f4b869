"""Computes METEOR 1.5 through pycocoevalcap's copy of the standard Java program.

The program aligns each pair of texts and counts its matches. The corpus score is a function of the
sums of those counts, which is computed here so that they can be resampled.
"""

import contextlib
import functools
import inspect
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from cxr_jax.base.errors import InputError
from cxr_jax.evaluation.custom_scores import CustomScore

Tokens = Sequence[str]

# The program's parameters for English.
ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])  # exact, stem, synonym, paraphrase
# A study's counts. Each pair is the candidate's, then the reference's.
_LENGTHS, _FUNCTION_WORDS, _MATCHES = slice(0, 2), slice(2, 4), slice(4, 20)
_CHUNKS, _MATCHED = 20, slice(21, 23)


def load() -> CustomScore:
    _command()
    return CustomScore(name="meteor", label="METEOR", function=counts, pool=pool, on_tokens=True)


def counts(
    candidates: Sequence[Tokens], references: Sequence[Sequence[Tokens]]
) -> Float[np.ndarray, "studies 23"]:
    """Returns the program's counts of matches for each study."""
    lines = [
        " ||| ".join(["SCORE", *map(_line, study), _line(candidate)]) + "\n"
        for candidate, study in zip(candidates, references, strict=True)
    ]
    program = _program(_command())
    answer_to = {line: _ask(program, line) for line in dict.fromkeys(lines)}
    rows = np.array([answer_to[line].split() for line in lines], float)
    # A text that matches its reference whole, in one piece, is not fragmented.
    rows[(rows[:, _MATCHED] == rows[:, _LENGTHS]).all(1) & (rows[:, _CHUNKS] == 1), _CHUNKS] = 0
    return rows


def pool(sums: Float[np.ndarray, " 23"]) -> float:
    """Returns the corpus score from the sums of `counts`."""
    if not sums[_MATCHED].all():
        return 0.0
    content, function = np.reshape(STAGE_WEIGHTS @ sums[_MATCHES].reshape(4, 4), (2, 2))
    lengths = DELTA * sums[_LENGTHS] + (1 - 2 * DELTA) * sums[_FUNCTION_WORDS]
    precision, recall = (DELTA * content + (1 - DELTA) * function) / lengths
    mean = precision * recall / (ALPHA * precision + (1 - ALPHA) * recall)
    fragmentation = max(sums[_CHUNKS], 0) / sums[_MATCHED].mean()
    return float(mean * (1 - GAMMA * fragmentation**BETA))


@functools.cache
def _program(command: tuple[str, ...]) -> subprocess.Popen[str]:
    """Starts the program once, since that takes seconds. It ends with its input."""
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, encoding="utf-8"
    )


def _ask(program: subprocess.Popen[str], line: str) -> str:
    assert program.stdin and program.stdout
    with contextlib.suppress(BrokenPipeError):  # what it printed says why
        program.stdin.write(line)
        program.stdin.flush()
    # Java may first remark on the options that it picked up from the environment.
    answer = next((x for x in program.stdout if "Picked up" not in x), "")
    if not answer[:1].isdigit():
        program.kill()
        _program.cache_clear()
        cause = answer.strip() or f"exit status {program.wait()}"
        raise InputError(f"METEOR's Java program failed: {cause}")
    return answer


def _command() -> tuple[str, ...]:
    try:
        from pycocoevalcap.meteor.meteor import METEOR_JAR, Meteor
    except ImportError as error:
        raise InputError("METEOR needs the meteor extra: pip install 'cxr-jax[meteor]'") from error
    if not (java := shutil.which("java")):
        raise InputError("METEOR needs Java, and there is no `java` on the PATH")
    jar = Path(inspect.getfile(Meteor)).with_name(METEOR_JAR)
    program = [java, "-Xmx2G", "-Dfile.encoding=UTF-8", "-jar", str(jar)]
    return (*program, "-", "-", "-stdio", "-l", "en", "-norm")


def _line(tokens: Tokens) -> str:
    return " ".join(tokens).replace("|||", "")  # the program's field separator
