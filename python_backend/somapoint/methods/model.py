"""A trained model and its one file: a zip of readable JSON and weights. Never pickle."""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import shapely

from somapoint.errors import DAMAGE, MALFORMED, InputError
from somapoint.files import PathLike, make_folder
from somapoint.images.image import Image
from somapoint.methods.classifier import Classifier
from somapoint.methods.interface import Learned, Needs, Segmenter
from somapoint.methods.registry import METHODS, method_named
from somapoint.metrics.scores import Scores
from somapoint.ownership import require_replaceable, write_output
from somapoint.serialization import (
    NewerFormatError,
    check_version,
    decode_record,
    encode_record,
)
from somapoint.tissue.reference import TissueReference
from somapoint.training.looks import Looks
from somapoint.training.plan import Plan
from somapoint.training.training_areas import find_training_area

FORMAT_VERSION = 2
MAX_UNPACKED_BYTES = 4 << 30
#: A model's id is the beginning of its file's SHA-256.
ID_LENGTH = 12
_MANIFEST, _CLASSIFIER = "model.json", "classes.json"
_OWNER = "model"
_UNIX = 3


@dataclass(frozen=True)
class Model:
    method: str
    plan: Plan
    learned: Learned
    #: Cells of lower confidence are not reported. Tuned on the held-back regions.
    min_confidence: float
    held_back: Scores
    #: The class that all the training clicks had, if they had one.
    class_name: str | None
    effort: str
    seed: int
    #: The training regions as WKT, by `create_area_key`. Scores and audits exclude them.
    taught: Mapping[str, str] = field(default_factory=dict, repr=False)
    #: If the clicks had several classes.
    classifier: Classifier | None = field(default=None, repr=False)
    looks: Looks | None = field(default=None, repr=False)
    #: None in a model of format 1, for which the tissue classifier has defaults.
    tissue_reference: TissueReference | None = field(default=None, repr=False)
    #: The file that this model was loaded from, if encoding the model gives other bytes. It is not
    #: an argument of `__init__`, so a copy from `dataclasses.replace` does not inherit it.
    _file_content: bytes | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def class_names(self) -> tuple[str | None, ...]:
        return self.classifier.names if self.classifier else (self.class_name,)

    @property
    def needs(self) -> Needs:
        return method_named(self.method).NEEDS

    @cached_property
    def segmenter(self) -> Segmenter:
        return method_named(self.method).load(self.plan, self.learned)

    @cached_property
    def id(self) -> str:
        """The first digits of the SHA-256 of the model's file."""
        return hashlib.sha256(self.to_bytes()).hexdigest()[:ID_LENGTH]

    def taught_in(self, image: Image) -> shapely.Geometry:
        return find_training_area(self.taught, image)

    def with_min_confidence(self, min_confidence: float) -> Model:
        """The same model at another threshold, sharing the network that is already loaded."""
        return replace(self, min_confidence=min_confidence)._using(self.segmenter)

    def with_members(self) -> dict[str, Model]:
        """This model under the empty name, then any members that can detect alone."""
        load = getattr(method_named(self.method), "load_with_members", None)
        segmenters = load(self.plan, self.learned) if load else {"": self.segmenter}
        return {name: self._using(segmenter) for name, segmenter in segmenters.items()}

    def _using(self, segmenter: Segmenter) -> Model:
        other = replace(self)
        vars(other)["segmenter"] = segmenter
        return other

    def trained_at(self, pixel_size_um: float | None) -> Model:
        """This model, told the pixel size that its training images did not state."""
        if pixel_size_um is None:
            return self
        if self.plan.working_pixel_um or not 0 < pixel_size_um < float("inf"):
            raise InputError(
                "--trained-pixel-size",
                "takes a size in µm, for a model that does not know its own",
                "Leave it out",
            )
        working_pixel_um = pixel_size_um * self.plan.downsample
        return replace(self, plan=replace(self.plan, working_pixel_um=working_pixel_um))

    def manifest(self) -> dict[str, Any]:
        """Everything but the weights."""
        return {
            "format_version": FORMAT_VERSION,
            "method": self.method,
            "effort": self.effort,
            "seed": self.seed,
            "class_name": self.class_name,
            "classes": list(self.classifier.names) if self.classifier else [],
            "min_confidence": self.min_confidence,
            "plan": encode_record(self.plan),
            "settings": self.learned.settings,
            "held_back": encode_record(self.held_back),
            "looks": self.looks and encode_record(self.looks),
            "tissue_reference": self.tissue_reference and encode_record(self.tissue_reference),
            "taught": dict(self.taught),
            "weights": list(self.learned.weights),
        }

    def to_bytes(self) -> bytes:
        """Return the content of the model's file. For a loaded model, that is what was read."""
        if self._file_content is not None:
            return self._file_content
        entries = {
            _MANIFEST: json.dumps(self.manifest(), indent=2).encode(),
            **self.learned.weights,
            **({_CLASSIFIER: self.classifier.trees} if self.classifier else {}),
        }
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, content in entries.items():
                # With a fixed date and system, equal models are equal files, also on Windows.
                entry = zipfile.ZipInfo(name)
                entry.create_system = _UNIX
                archive.writestr(entry, content)
        return packed.getvalue()

    def save(self, path: PathLike) -> None:
        """Write the model's file.

        Raises:
            InputError: If `path` exists and is not an unmodified model file.
        """
        check_model_path(Path(path))
        write_output(Path(path), self.to_bytes(), _is_model_file, owner=_OWNER)


def check_model_path(path: Path) -> None:
    """Refuse a path that cannot be written, or that holds anything but an unmodified model."""
    make_folder(path.parent)
    if path.is_dir() or (path.exists() and path.stat().st_size and not zipfile.is_zipfile(path)):
        raise InputError(
            path, "exists and is not a model", "Give --out a new name, such as neurons.somapoint"
        )
    require_replaceable(path, _is_model_file, owner=_OWNER)


def load_model(path: PathLike) -> Model:
    """Read a model's file.

    Raises:
        InputError: If the file is damaged, is not a model, or is of a newer format version.
    """
    remedy = "Give a file that `somapoint train` wrote, or copy it again"
    try:
        with Path(path).open("rb") as file:
            model = _read_model(file)
            file.seek(0)
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            # The id in users' results must hold, however this release would encode the model.
            if model.id != digest[:ID_LENGTH]:
                file.seek(0)
                vars(model).update(_file_content=file.read(), id=digest[:ID_LENGTH])
        # Missing weights must show now, not half-way through a study.
        model.segmenter, model.classifier and model.classifier.booster  # noqa: B018
    except InputError:
        raise
    except NewerFormatError as error:
        cause = f"was made by a newer somapoint ({error})"
        raise InputError(path, cause, "Upgrade somapoint") from error
    except (*DAMAGE, *MALFORMED) as error:
        raise InputError(path, f"cannot be read as a model ({error})", remedy) from error
    return model


def _read_model(file: BinaryIO) -> Model:
    with zipfile.ZipFile(file) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB")
        manifest = json.loads(_unpacked(archive, _MANIFEST))
        check_version(manifest["format_version"], FORMAT_VERSION)
        if manifest["method"] not in METHODS:
            raise NewerFormatError(f'unknown method "{manifest["method"]}"')
        weights = {n: _unpacked(archive, n) for n in archive.namelist() if n != _MANIFEST}
    # A zip's list of entries has no checksum.
    if missing := set(manifest.get("weights", ())) - set(weights):
        raise ValueError(f"it lacks {min(missing)}")
    class_names = tuple(manifest.get("classes", ()))
    classifier = Classifier(class_names, weights.pop(_CLASSIFIER)) if class_names else None
    reference = manifest.get("tissue_reference")
    return Model(
        method=manifest["method"],
        plan=decode_record(Plan, manifest["plan"]),
        learned=Learned(manifest["settings"], weights),
        min_confidence=float(manifest["min_confidence"]),
        held_back=decode_record(Scores, manifest["held_back"]),
        class_name=manifest["class_name"],
        effort=manifest["effort"],
        seed=manifest["seed"],
        taught=manifest.get("taught", {}),
        classifier=classifier,
        looks=decode_record(Looks, manifest["looks"]) if manifest.get("looks") else None,
        tissue_reference=decode_record(TissueReference, reference) if reference else None,
    )


def as_model(model: Model | PathLike) -> Model:
    return model if isinstance(model, Model) else load_model(model)


def _unpacked(archive: zipfile.ZipFile, name: str) -> bytes:
    """Asked for all, zipfile would inflate far past the size that the entry claims."""
    with archive.open(name) as entry:
        return entry.read(archive.getinfo(name).file_size + 1)


def _is_model_file(path: Path) -> bool:
    """Recognise a model without a stored checksum, or an empty file such as `tempfile` creates."""
    if not path.stat().st_size:
        return True
    try:
        with zipfile.ZipFile(path) as archive:
            # An archiver that edited the file would have given the entry a real date.
            return archive.getinfo(_MANIFEST).date_time == zipfile.ZipInfo().date_time
    except (*DAMAGE, ValueError, KeyError):
        return False
