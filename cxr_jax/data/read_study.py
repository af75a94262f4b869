"""Reads a study's images, and has the guards set them right or withhold the study."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from cxr_jax.base.messages import InputError
from cxr_jax.data.context import NO_CONTEXT, Context
from cxr_jax.data.study import FRONTAL, LATERAL
from cxr_jax.data.xray.guards import ADULT_AGE, UPRIGHT, Guards, Pose
from cxr_jax.data.xray.header import Header
from cxr_jax.data.xray.layout import has_heart_on_usual_side, shows_two_lungs
from cxr_jax.data.xray.levels import Grey, by_bands, invert
from cxr_jax.data.xray.pixels import Pixels, Preparation, is_blank
from cxr_jax.data.xray.reader import open_xray
from cxr_jax.data.xray.source import Source, as_text, named, short_name

PREVIEW_SIZE = 1024
MIN_SIDE = 64  # pixels, or three quarters of what the model reads if that is less
MAX_ASPECT = 2.4  # a longer strip cannot hold a whole chest

BLANK = "The image is blank."
UNLIKE = "The image is unlike the chest X-rays that the model was trained on."
PART = "The image seems to show only a part of a chest."
TWO_PATIENTS = "The DICOM headers of the two images are of different patients."
TWO_STUDIES = "The DICOM headers of the two images are of different examinations."
LATERAL_ALONE = "Only a lateral view was read, and the model relies on a frontal one."
TWO_FRONTALS = "Two frontal views were read together, so this report may not hold for each."
CHILD = "The DICOM header says that the patient is a child, and the model was trained on adults."

Status = Literal["ok", "corrected", "withheld"]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class View:
    """Holds one image of a study, as the encoder will see it."""

    name: str
    source: Source = dataclasses.field(repr=False)  # as it was given
    header: Header
    pixels: Pixels
    preview: UInt8[np.ndarray, "height width"]  # if asked for, in the film's shape and contrast
    warnings: tuple[str, ...]
    cause: str = ""  # why it allows no report, if it does not
    correction: Pose = UPRIGHT  # what was done to set it right


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ReadStudy:
    """Holds a study's images, and what the guards made of them."""

    views: tuple[View, ...]  # for the model, set right; if withheld, as they were, to be shown
    status: Status
    warnings: tuple[str, ...]  # sentences, among them the cause of withholding
    remarks: tuple[str, ...] = ()  # sentences for the report's own text
    errors: tuple[str, ...] = ()  # a message for each file that could not be read
    cause: str = ""  # why it is withheld, or would be if the guards acted. It names no file
    context: Context = NO_CONTEXT  # whose texts the model is given
    prior: "ReadStudy | None" = None

    @property
    def would_withhold(self) -> bool:
        return bool(self.cause)


def read_study(
    sources: Sequence[Source],
    preparation: Preparation,
    guards: Guards | None,
    *,
    previews: bool = False,
    act: bool = True,
    strict: bool = True,
) -> ReadStudy:
    """Reads one or two images, and returns those that the model may read, with any doubts.

    Without `act`, no view is corrected, left out or withheld, and each doubt is a warning.
    A file that cannot be read raises InputError. Without `strict`, it does so only if none can.
    """
    read = functools.partial(_read_view, preparation=preparation, guards=guards, preview=previews)
    views, errors, unread = [], [], []
    for source in sources:
        try:
            views.append(read(source, act=act))
        except InputError as error:
            if strict:
                raise
            errors.append(as_text(str(error)))
            cause = errors[-1].removeprefix(as_text(f"{source}: ")).split(". ")[0].rstrip(".")
            name = short_name(named(source))
            unread.append(f"{name}: It could not be read, and was left out ({cause}).")
    if not views:
        raise InputError("\n".join(errors) or "A study needs at least one image.")

    if len(views) == 2:
        views = [
            _facing_as(view, other, read) for view, other in zip(views, views[::-1], strict=True)
        ]
    used = [view for view in views if not view.cause]
    cause = "" if used else " ".join(dict.fromkeys(view.cause for view in views))
    mismatch = _mismatch(views)
    if mismatch == TWO_PATIENTS:
        cause = mismatch
    if cause:  # the views are shown as they came
        views = [v if v.correction == UPRIGHT else read(v.source, act=False) for v in views]
    if cause or not act:
        used = views

    warnings = [*unread, *(warning for view in views for warning in view.warnings)]
    warnings += [f"{view.name}: It was left out." for view in views if view not in used]
    if mismatch:
        warnings.append(f"{' and '.join(view.name for view in views)}: {mismatch}")
    status: Status = "corrected" if any(view.correction != UPRIGHT for view in used) else "ok"
    if act and cause:
        status = "withheld"
    return ReadStudy(
        views=tuple(used),
        status=status,
        warnings=tuple(warnings),
        remarks=() if status == "withheld" else tuple(_remarks(used, guards)),
        errors=tuple(errors),
        cause=cause,
    )


def _read_view(
    source: Source,
    preparation: Preparation,
    guards: Guards | None,
    preview: bool,
    act: bool = True,
    pose: Pose | None = None,
) -> View:
    """Reads one image, and sets it right by `pose` or else by what the guards find."""
    sides = guards.faces_the_usual_way if guards and act else has_heart_on_usual_side
    with open_xray(source, sides) as xray:
        image, header, name = xray.image, xray.header, short_name(xray.source)
        pixels = preparation.pixels(image)
        pose = pose or (guards.pose(pixels) if guards else UPRIGHT)
        fault = _fault(image, pixels, pose, guards)
        said = [f"A DICOM header says that {doubt}." for doubt in header.doubts]
        cause = said[0] if header.is_document or header.not_a_chest else fault
        doubts = [*(f"{note[0].upper()}{note[1:]}." for note in xray.notes), *said]
        correction = UPRIGHT
        if fault:
            doubts.append(fault)
        elif pose and pose != UPRIGHT and not cause:
            doubts.append(_describe(pose, act))
            if act:
                image = np.rot90(invert(image) if pose.negative else image, pose.turns)
                image = image[:, ::-1] if pose.mirrored else image
                pixels, correction = preparation.pixels(image), pose
        return View(
            name=name,
            source=source,
            header=header,
            pixels=pixels,
            preview=_preview(preparation.visible(image)) if preview else pixels,
            warnings=tuple(f"{name}: {doubt}" for doubt in doubts),
            cause=cause,
            correction=correction,
        )


def _facing_as(view: View, other: View, read: Callable[..., View]) -> View:
    """Mirrors a lateral only if its frontal was, where both were turned: it may face either way."""
    ours, theirs = view.correction, other.correction
    differ = ours.turns == theirs.turns and ours.mirrored != theirs.mirrored
    if differ and shows_two_lungs(other.pixels) and not shows_two_lungs(view.pixels):
        return read(view.source, pose=dataclasses.replace(ours, mirrored=theirs.mirrored))
    return view


def _fault(image: Grey, pixels: Pixels, pose: Pose | None, guards: Guards | None) -> str:
    """Returns why the pixels allow no report, or nothing if they do."""
    height, width = image.shape
    if min(height, width) < min(MIN_SIDE, len(pixels) * 3 // 4):
        return f"The image is too small to read, at {width} by {height} pixels."
    if is_blank(pixels):
        return BLANK
    if not pose:
        return UNLIKE
    is_strip = max(height, width) > MAX_ASPECT * min(height, width)
    return PART if is_strip or (guards and guards.is_part(pixels, pose)) else ""


def _describe(pose: Pose, corrected: bool) -> str:
    turned = ["", "on its side", "upside down", "on its side"][pose.turns]
    wrong = " and ".join(
        filter(None, [turned, "mirrored" * pose.mirrored, "a negative" * pose.negative])
    )
    if not corrected:
        return f"The image seems to be {wrong}."
    check = " Check left and right against its marker." if pose.turns else ""
    return f"The image was {wrong}, and was set right before it was read.{check}"


def _mismatch(views: Sequence[View]) -> str:
    first, last = views[0].header, views[-1].header
    if first.is_of_another_patient(last):
        return TWO_PATIENTS
    return TWO_STUDIES if first.is_of_another_study(last) else ""


def _remarks(views: Sequence[View], guards: Guards | None) -> Iterator[str]:
    projections = [_projection(view, guards) for view in views]
    if set(projections) == {LATERAL}:
        yield LATERAL_ALONE
    if projections == [FRONTAL, FRONTAL] and not np.array_equal(views[0].pixels, views[1].pixels):
        yield TWO_FRONTALS
    ages = [view.header.age for view in views if view.header.age is not None]
    if ages and min(ages) < ADULT_AGE and not (guards and guards.knows_children):
        yield CHILD


def _projection(view: View, guards: Guards | None) -> str:
    """Returns FRONTAL or LATERAL if the signs agree. A header is believed if it says lateral."""
    if view.header.view == LATERAL:
        return LATERAL
    if view.cause:
        return ""
    like_laterals = guards.resembles_laterals(view.pixels) if guards else None
    if shows_two_lungs(view.pixels):
        return "" if like_laterals else FRONTAL
    return "" if like_laterals is None else LATERAL if like_laterals else FRONTAL


def _preview(image: Grey) -> UInt8[np.ndarray, "height width"]:
    levels = by_bands(lambda rows: np.rint(image[rows] * 255).astype(np.uint8), *image.shape)
    picture = Image.fromarray(levels)
    picture.thumbnail((PREVIEW_SIZE, PREVIEW_SIZE))
    return np.asarray(picture)


def add_context(
    study: ReadStudy, context: Context, read: Callable[[Sequence[Source]], ReadStudy], strict: bool
) -> ReadStudy:
    """Reads the prior images too. Without `strict`, a prior that is refused is left out."""
    if not context.prior_images or study.status == "withheld":
        return dataclasses.replace(study, context=context)
    try:
        prior = read(context.prior_images)
    except InputError as error:
        if strict:
            raise
        warning = "The prior images could not be read, and were left out."
        return _remarked(study, [warning], str(error).splitlines(), context=context)
    if refusal := _refusal(prior, study):
        if strict:
            raise InputError(f"{refusal}. Give another prior study, or none.")
        warning = f"{refusal}, so the prior study and its report were left out."
        return _remarked(study, [warning], [refusal], context=context.only(["indication"]))
    warnings = [f"Prior image {each}" for each in prior.warnings]
    if prior.status == "withheld":
        warnings.append("The prior images were left out.")
    return _remarked(study, warnings, prior.errors, context=context, prior=prior)


def _refusal(prior: ReadStudy, study: ReadStudy) -> str:
    for old, new in itertools.product(prior.views, study.views):
        said = f"{old.name}: Its DICOM header says that this prior image is"
        if old.header.is_of_another_patient(new.header):
            return f"{said} of another patient than {new.name}"
        if old.header.is_later(new.header):
            return f"{said} later than {new.name}"
    return ""


def _remarked(
    study: ReadStudy, warnings: Sequence[str], errors: Sequence[str], **changes: Any
) -> ReadStudy:
    return dataclasses.replace(
        study, warnings=(*study.warnings, *warnings), errors=(*study.errors, *errors), **changes
    )
