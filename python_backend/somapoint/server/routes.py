"""The routes under /v1."""

import json
from dataclasses import asdict
from importlib.metadata import version
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer

from somapoint.annotations.qupath_geojson import geojson_text
from somapoint.cells.editing import cells_of, merge_cells, split_cell
from somapoint.cells.measurements import with_shapes
from somapoint.methods.ensemble.members import MEMBERS
from somapoint.methods.registry import METHODS
from somapoint.server import schemas
from somapoint.server.found_cells import FoundCells, pack_batch
from somapoint.server.jobs import Job, JobQueue
from somapoint.server.merging import create_merge_plan
from somapoint.training.recipe import EFFORTS, PRETRAINED_METHODS, SYNTHESES
from somapoint.workflows.finishing import plan_finish
from somapoint.workflows.survey import survey_clicks

BINARY = "application/octet-stream"
_BINARY_CONTENT = {"content": {BINARY: {"schema": {"type": "string", "format": "binary"}}}}
_BINARY_BODY = {"requestBody": _BINARY_CONTENT}
_BINARY_ANSWER = {"responses": {"200": _BINARY_CONTENT}}

_REFUSALS = {
    400: "The content cannot be used.",
    401: "The token is missing or wrong.",
    403: "The Host or Origin is foreign.",
    404: "There is no such job, file or batch.",
    409: "The job has no cells to give.",
    411: "There is no Content-Length.",
    413: "The request is too large.",
    429: "The queue is full.",
    507: "The server cannot write its files.",
}

router = APIRouter(
    prefix="/v1",
    # The gate checks the token; this only puts it into the OpenAPI description.
    dependencies=[Depends(HTTPBearer(auto_error=False))],
    responses={
        status: {"model": schemas.Refusal, "description": meaning}
        for status, meaning in _REFUSALS.items()
    },
)


async def _queue(request: Request) -> JobQueue:
    queue: JobQueue = request.app.state.queue
    return queue


Queue = Annotated[JobQueue, Depends(_queue)]


async def _job(job_id: str, queue: Queue) -> Job:
    job = queue.get(job_id)
    if job is None:
        raise HTTPException(404, "There is no such job.")
    return job


TheJob = Annotated[Job, Depends(_job)]


async def _found_cells(job: TheJob) -> FoundCells:
    if "batches" not in (job.status.result or {}):
        raise HTTPException(409, "This is not a finished detect or import job.")
    return FoundCells(job.folder)


Found = Annotated[FoundCells, Depends(_found_cells)]


@router.get("/info")
def info() -> dict[str, Any]:
    """The version, and the choices for training."""
    return {
        "version": version("somapoint"),
        "methods": list(METHODS),
        "efforts": EFFORTS,
        "syntheses": SYNTHESES,
        "members": list(MEMBERS),
        "pretrained_methods": PRETRAINED_METHODS,
    }


@router.post("/files", openapi_extra=_BINARY_BODY)
async def upload(request: Request, queue: Queue) -> dict[str, str]:
    """Store a model or a detections file until the server stops. Gives its id."""
    return {"file": await queue.files.receive(request.stream())}


@router.get("/files/{file}", response_class=FileResponse, openapi_extra=_BINARY_ANSWER)
@router.head("/files/{file}", include_in_schema=False)
def download(file: schemas.FileId, queue: Queue) -> FileResponse:
    """A stored file, such as the model that a job trained."""
    if not queue.files.has(file):
        raise HTTPException(404, "There is no such file.")
    return FileResponse(queue.files.path(file), media_type=BINARY)


@router.get("/models/{file}")
def describe_model(file: schemas.FileId, queue: Queue) -> dict[str, Any]:
    """A stored model's method, plan and held-back scores."""
    from somapoint.methods.model import load_model

    return load_model(queue.files.path(file)).manifest()


@router.post("/jobs", status_code=202)
def submit(spec: schemas.JobSpec, queue: Queue) -> schemas.JobStatus:
    """Queue a job."""
    return queue.submit(spec).status


@router.get("/jobs")
def list_jobs(queue: Queue) -> list[schemas.JobStatus]:
    """All jobs, oldest first."""
    return [job.status for job in queue.all()]


@router.get("/jobs/{job_id}")
def follow(
    job: TheJob, after: int = -1, wait_s: Annotated[float, Query(ge=0, le=5)] = 0
) -> schemas.JobStatus:
    """Progress, time left, log, wanted tiles and result, once the revision is past `after`."""
    return job.wait(after, wait_s)


@router.post("/jobs/{job_id}/cancel")
def cancel(job: TheJob) -> schemas.JobStatus:
    """Stop a job at once."""
    job.lane.cancel(job)
    return job.status


@router.delete("/jobs/{job_id}", status_code=204)
def forget(job: TheJob, queue: Queue) -> None:
    """Stop a job if it runs, and delete its results."""
    queue.forget(job)


@router.put("/jobs/{job_id}/tiles/{tile_id}", status_code=204, openapi_extra=_BINARY_BODY)
async def send_tile(job: TheJob, tile_id: int, request: Request) -> None:
    """The pixels for one of the job's `tiles_wanted`."""
    await run_in_threadpool(job.lane.send_tile, job, tile_id, await request.body())


@router.get(
    "/jobs/{job_id}/cells/{batch}", response_class=FileResponse, openapi_extra=_BINARY_ANSWER
)
def cells(found: Found, batch: int) -> FileResponse:
    """One of the binary batches of a job's cells."""
    if not 0 <= batch < 2**31 or not found.batch_path(batch).is_file():
        raise HTTPException(404, "There is no such batch.")
    return FileResponse(found.batch_path(batch), media_type=BINARY)


@router.post("/jobs/{job_id}/merge", response_model_exclude_none=True)
def merge(found: Found, objects: schemas.Objects) -> schemas.MergePlan:
    """Which of an image's cells and artefacts the job replaces, and which of its own come in."""
    return create_merge_plan(found, objects)


@router.post("/survey")
def survey(images: list[schemas.Objects]) -> dict[str, Any]:
    """How many clicks teach, by class, and how many to aim for."""
    return asdict(survey_clicks([objects.parsed().teaching() for objects in images]))


@router.post("/finish")
def choose_finished_areas(request: schemas.FinishRequest) -> schemas.FinishResponse:
    """Which annotations Mark finished applies to, given the selection and the view."""
    plan = plan_finish(
        schemas.marks_of(request.annotations, request.name),
        {
            str(feature.get("id")): area
            for feature in request.annotations
            for area in schemas.marks_of([feature], request.name).areas
        },
        request.selected_ids,
        request.view_center_xy,
        (request.z, request.t),
    )
    return schemas.FinishResponse(
        area_ids=plan.area_ids, is_audit=plan.is_audit, warnings=plan.warnings
    )


@router.post("/study")
def study(wanted: schemas.StudyRequest, queue: Queue) -> schemas.StudyFiles:
    """A project's tables and report. One that would mix models is refused."""
    from somapoint.server.study_answer import study_files

    return study_files(wanted, queue.files)


@router.post("/annotations")
def export_annotations(objects: schemas.Objects) -> dict[str, Any]:
    """All that an image teaches, corrections included, as GeoJSON for `somapoint train`."""
    exported: dict[str, Any] = json.loads(geojson_text(objects.parsed().export_annotations()))
    return exported


@router.post("/edits", response_class=Response, openapi_extra=_BINARY_ANSWER)
def edit(wanted: schemas.Edit) -> Response:
    """The outlines that result from splitting, merging or accepting cells, as a binary batch."""
    outlines = [schemas.area_of(feature, "The selection").geometry for feature in wanted.cells]
    if wanted.action == "split":
        made = split_cell(outlines[0], np.array(wanted.clicks_xy))
    else:
        made = merge_cells(outlines) if wanted.action == "merge" else cells_of(outlines)
    return Response(pack_batch(with_shapes(made, wanted.pixel_size_um)), media_type=BINARY)
