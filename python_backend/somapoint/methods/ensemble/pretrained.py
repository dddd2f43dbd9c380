"""Finding the encoders' ImageNet weights."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import huggingface_hub
import timm
from safetensors import SafetensorError, safe_open

from somapoint.errors import InputError
from somapoint.methods.ensemble.members import MEMBERS, members_named
from somapoint.training.task import TrainingTask
from somapoint.user_folder import user_folder

#: A network's weights to begin with: an earlier model's, an ImageNet file, or none.
Start = bytes | Path | None


def starting_points(earlier: Mapping[str, bytes | None], task: TrainingTask) -> dict[str, Start]:
    """For each of the members named, with what an earlier model holds for it."""
    scratch = members_named(task.recipe.from_scratch, "--from-scratch")
    new = [name for name in earlier if name not in scratch and not earlier[name]]
    files = encoder_files(new, task.recipe.encoder_weights)
    starts = {name: None if name in scratch else earlier[name] or files[name] for name in earlier}
    listed = ", ".join(f"{name} (from {origin(start)})" for name, start in starts.items())
    task.progress.note(f"Networks: {listed}.")
    return starts


def origin(start: Start) -> str:
    return "scratch" if not start else "ImageNet" if isinstance(start, Path) else "an earlier model"


def encoder_files(names: Sequence[str], folder: Path | None) -> dict[str, Path]:
    """Each member's file: `<encoder>.safetensors` in the folder, or else a download."""
    if folder and not folder.is_dir():
        raise InputError(folder, "there is no such folder", "Check --encoder-weights")
    folder = folder or user_folder() / "encoders"
    files, failures = {}, {}
    for encoder in dict.fromkeys(MEMBERS[name].encoder for name in names):
        files[encoder] = folder / f"{encoder}.safetensors"
        if files[encoder].exists():
            _check_file(files[encoder], encoder)
            continue
        try:
            files[encoder] = Path(
                huggingface_hub.hf_hub_download(_repository(encoder), "model.safetensors")
            )
        except Exception as error:  # The hub passes on its HTTP library's own kinds of error.
            failures[encoder] = error
    if failures:
        wanted = ", ".join(f"{_repository(name)} as {name}.safetensors" for name in failures)
        raise InputError(
            ", ".join(failures),
            "the ImageNet weights could not be downloaded from huggingface.co",
            f"Save the model.safetensors of {wanted} in {folder} (or in a folder given with "
            f"--encoder-weights), train without them with --from-scratch {','.join(failures)}, "
            "or leave them out of an ensemble with --members. QuPath's Train dialog has the "
            "last two",
        ) from next(iter(failures.values()))
    return {name: files[MEMBERS[name].encoder] for name in names}


def _repository(encoder: str) -> str:
    return str(timm.models.get_pretrained_cfg_value(encoder, "hf_hub_id"))


def _check_file(path: Path, encoder: str) -> None:
    remedy = f"Save the model.safetensors of huggingface.co/{_repository(encoder)} under this name"
    try:
        with safe_open(path, "pt") as file:
            shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise InputError(path, f"cannot be read as weights ({error})", remedy) from error
    own = timm.create_model(encoder, num_classes=0).named_parameters()
    if {name: list(weights.shape) for name, weights in own} != {
        name: shape
        for name, shape in shapes.items()
        if name.endswith(("weight", "bias"))
        and not name.startswith(timm.models.get_pretrained_cfg_value(encoder, "classifier"))
    }:
        raise InputError(path, f"does not hold the weights of {encoder}", remedy)
