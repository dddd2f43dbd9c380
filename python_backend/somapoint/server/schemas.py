"""What requests and answers hold."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field

from somapoint.annotations.artefact_review import unpack_record
from somapoint.annotations.corrections import PRESENT_ROW, ImageObjects
from somapoint.annotations.coverage import unpack_coverage
from somapoint.annotations.ledger import unpack_ledger
from somapoint.annotations.model import Annotations, Area
from somapoint.annotations.qupath_geojson import annotations_of
from somapoint.cells.features import features_of, object_type, picking_apart
from somapoint.errors import InputError
from somapoint.images.image import MAX_SIDE_PX

FileId = Annotated[str, Field(pattern="^[0-9a-f]{64}$", description="The file's SHA-256.")]
Features = Annotated[list[dict[str, Any]], Field(description="GeoJSON features from QuPath.")]
Size = Annotated[int, Field(ge=1, le=MAX_SIDE_PX)]
Index = Annotated[int, Field(ge=0, lt=2**31)]
PointXY = tuple[float, float]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def marks_of(features: Features, source: str, kind: str = "annotation") -> Annotations:
    """The features of one object type."""
    with picking_apart(source):
        return annotations_of(features_of(features), source, kind)


def area_of(feature: dict[str, Any], source: str) -> Area:
    """The area that an annotation or a detection covers."""
    with picking_apart(source):
        (area,) = marks_of([feature], source, object_type(features_of(feature)[0])).areas
        return area


class Refusal(Message):
    detail: str = Field(description="The cause and the remedy.")


class LevelSpec(Message):
    width: Size
    height: Size


class ImageSpec(Message):
    """An image whose pixels the client sends when a job asks for them."""

    key: str = Field(description="The same for as long as the pixels are the same.")
    name: str
    levels: list[LevelSpec] = Field(min_length=1)
    channels: list[str] = Field(min_length=1)
    dtype: Literal["uint8", "uint16", "float32"]
    pixel_size_um: float | None = Field(None, gt=0)
    planes: Size = 1
    z: Index = 0
    t: Index = 0


class Objects(Message):
    """What an image holds now."""

    name: str
    features: Features = Field([], description="Its annotations, and its cells made by hand.")
    cells: Base64Bytes = Field(b"", description="A 36-byte row for each cell from a run.")
    class_names: list[str] = []
    ledger: Base64Bytes = b""
    coverage: str = ""
    audits: str = ""
    artefacts: str | None = Field(
        None,
        description="The last merge's record, or empty. None if the client shows none.",
    )

    def parsed(self) -> ImageObjects:
        whole_rows = len(self.cells) % PRESENT_ROW.itemsize == 0
        cells = np.frombuffer(self.cells if whole_rows else b"", PRESENT_ROW)
        if not whole_rows or not (
            np.isin(cells["class"], range(len(self.class_names))).all()
            and all(np.isfinite(cells[name]).all() for name in ("x", "y", "radius_px"))
        ):
            raise InputError(self.name, "its table of cells is damaged", "Install the menu again")
        return ImageObjects(
            marks_of(self.features, self.name),
            cells,
            self.class_names,
            marks_of(self.features, self.name, "detection").areas,
            unpack_ledger(self.ledger, self.name),
            unpack_coverage(self.coverage, self.name),
            unpack_record(self.artefacts or "", self.name),
        )


class TrainingImage(Message):
    image: ImageSpec
    objects: Objects


class Learning(Message):
    images: list[TrainingImage] = Field(min_length=1)
    classes: list[str] | None = None
    channels: list[str] | None = Field(None, min_length=1)


class TrainJob(Learning):
    kind: Literal["train"]
    method: str = "fast"
    effort: str = "standard"
    seed: int = 0
    synthesis: str = "refined"
    members: list[str] | None = Field(None, description="Of the ensemble. None means all.")
    from_scratch: list[str] | None = Field(None, description="Members without ImageNet weights.")
    earlier_model: FileId | None = Field(
        None, description="Compared on the held-back regions that it was not trained on."
    )


class CheckJob(Learning):
    """Double clicks, stray clicks and half-clicked regions."""

    kind: Literal["check"]


class PreviewJob(Learning):
    """The first labels of the first image."""

    kind: Literal["preview"]


class DetectJob(Message):
    kind: Literal["detect"]
    model: FileId
    image: ImageSpec
    regions: Features = Field([], description="Areas on the image's plane. None means everywhere.")
    annotations: Features = Field([], description="Those of class Ignore* or Exclude are left out.")
    artefacts: Literal["exclude", "mark", "keep"] = Field(
        "exclude",
        description="`exclude` drops the cells in folds, out-of-focus areas and ink. `mark` sends "
        "them, and a count job leaves them out unless they are overruled. `keep` counts them.",
    )


class ImportJob(Message):
    """Detections made elsewhere, to merge like those of a detect job."""

    kind: Literal["import"]
    file: FileId
    image: ImageSpec
    image_fingerprint: str | None = Field(
        None, description="Of the image's file. Detections that record another one are refused."
    )


class EstimateJob(Message):
    kind: Literal["estimate"]
    model: FileId
    image: ImageSpec


class AnnotatedImage(Message):
    image: ImageSpec
    annotations: Features = []


class BoxesJob(Message):
    """Six varied boxes to click in, over all these images."""

    kind: Literal["boxes"]
    images: list[AnnotatedImage] = Field(min_length=1)


class OutlineJob(Message):
    """The outline of a missed cell. It does not wait behind long jobs."""

    kind: Literal["outline"]
    model: FileId
    image: ImageSpec
    click_xy: PointXY
    neighbours: Features = []


class CountJob(Message):
    """Counts per region of the image's cells as they stand."""

    kind: Literal["count"]
    image: ImageSpec
    objects: Objects
    slider_confidence: float | None = Field(None, description="If it has moved since the last run.")
    positive: str | None = None
    positive_above: float | None = None
    means: Base64Bytes = Field(b"", description="In that channel: a float32 for each row of cells.")
    model: FileId | None = Field(None, description="To measure the cells that were made by hand.")


class FramesJob(Message):
    """Counting frames for an audit, on the image's plane."""

    kind: Literal["frames"]
    image: ImageSpec
    objects: Objects
    regions: Features = Field([], description="None means all that has been searched.")
    model: FileId | None = Field(None, description="Its training regions get no frames.")
    frames: int = 25
    seed: Index = 0


class AuditJob(Message):
    """What the clicks in the image's counting frames show."""

    kind: Literal["audit"]
    image: ImageSpec
    objects: Objects
    thickness_um: float | None = Field(None, gt=0)


JobSpec = Annotated[
    TrainJob
    | CheckJob
    | PreviewJob
    | DetectJob
    | ImportJob
    | EstimateJob
    | BoxesJob
    | OutlineJob
    | CountJob
    | FramesJob
    | AuditJob,
    Field(discriminator="kind"),
]


class TileRequest(Message):
    """Answered with little-endian samples, ordered by row, then column, then channel."""

    id: int
    image_key: str
    level: int
    x: int
    y: int
    width: int
    height: int
    z: int
    t: int
    channels: list[int]


class JobStatus(Message):
    id: str
    kind: str
    state: Literal["queued", "running", "done", "failed", "cancelled"] = "queued"
    revision: int = 0
    stage: str = "Waiting"
    fraction: float | None = None
    seconds_left: float | None = None
    log: list[str] = []
    tiles_wanted: list[TileRequest] = []
    result: dict[str, Any] | None = None
    error: str | None = None
    bad_input: bool = False


class NewAnnotation(Message):
    id: str = Field(description="A UUID, which the annotation must keep.")
    name: str
    class_name: str
    wkt: str


class ArtefactPlan(Message):
    remove_ids: list[str] = Field(description="Of annotations that an earlier merge added.")
    add: list[NewAnnotation] = Field(description="On the job's plane.")
    record: str = Field(description="To store with the image, and send as `artefacts`.")
    notes: list[str] = Field(description="For the user.")


class MergePlan(Message):
    remove: str = Field(description="Base64, a byte per cell of the image: 1 if it goes.")
    add: str = Field(description="Base64, a byte per cell of the job: 1 if it comes in.")
    ledger: str = Field(description="Base64, to store with the image.")
    coverage: str = Field(description="To store with the image too.")
    artefacts: ArtefactPlan | None = Field(None, description="Only if the request has `artefacts`.")


class StudyEntry(Message):
    id: str
    name: str
    metadata: dict[str, str] = {}
    sections: list[dict[str, Any]] = Field([], description="From its count job.")
    failure: str | None = None


class StudyRequest(Message):
    entries: list[StudyEntry]
    animals: FileId | None = Field(None, description="A CSV file, in place of the metadata.")
    model: FileId | None = Field(None, description="The one in use.")


class StudyFiles(Message):
    files: dict[str, str] = Field(description="Base64, by name.")
    notes: list[str]


class FinishRequest(Message):
    name: str
    annotations: Features
    selected_ids: list[str] = Field([], description="The `id` of each selected feature.")
    view_center_xy: PointXY
    z: Index = 0
    t: Index = 0


class FinishResponse(Message):
    area_ids: list[str] = Field(description="The `id` of each feature to mark finished.")
    is_audit: bool = Field(description="Whether they are counting frames.")
    warnings: list[str] = Field(description="For the user to confirm first.")


class Edit(Message):
    action: Literal["split", "merge", "accept"]
    cells: Features = Field(min_length=1)
    clicks_xy: list[PointXY] = []
    pixel_size_um: float | None = Field(None, gt=0)
