"""Says why a model could not be fetched from the Hugging Face hub, and what to do about it."""

import contextlib
import errno
from collections.abc import Iterator

from cxr_jax.base.messages import InputError

LOG_IN = "run `hf auth login`, or set HF_TOKEN to a token that may read it"


@contextlib.contextmanager
def hub_errors(name: str, advice: str = "") -> Iterator[None]:
    """Turns a failed download of OWNER/NAME into an InputError, which ends with `advice`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the hub client raises its own, httpx's and the OS's
        raise InputError(f"{name}: {_explain(name, error)} {advice}".rstrip()) from error


def _explain(name: str, error: BaseException) -> str:
    from huggingface_hub import errors  # slow to import, and not needed with a folder

    if is_unreachable := isinstance(error, errors.LocalEntryNotFoundError):
        error = error.__cause__ or error  # the client reports a refused token in this way too
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.GatedRepoError):
        page = f"https://huggingface.co/{name.partition('@')[0]}"
        return f"this model is gated. Ask for access at {page}, and then {LOG_IN}."
    if isinstance(error, errors.RepositoryNotFoundError):
        return (
            "the Hugging Face hub has no such model, or it is private. Check the name. "
            f"If it is private, {LOG_IN}."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return "this model has no such branch, tag or commit on the Hugging Face hub."
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return f"this model has no file named {error.response.url.path.rpartition('/')[2]}."
    if status in (401, 403):
        return f"the Hugging Face hub refused your token. To use this model, {LOG_IN}."
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "this model has not been downloaded, and HF_HUB_OFFLINE is set. Unset it."
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return "the disk is full. Make room, or set HF_HOME to a folder on another disk."
    cause = f"HTTP {status}" if status else getattr(error, "strerror", None) or type(error).__name__
    if is_unreachable:
        return (
            f"this model is not on disk yet, and the Hugging Face hub cannot be reached ({cause}). "
            "Connect to the network and try again. It is downloaded once, and then kept."
        )
    return f"this model could not be fetched from the Hugging Face hub ({cause})."
