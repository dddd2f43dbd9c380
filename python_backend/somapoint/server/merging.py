"""How a finished job's cells and artefacts go into an image."""

import base64

from somapoint.annotations.artefact_review import pack_record, plan_annotations
from somapoint.annotations.corrections import ImageObjects, plan_merge
from somapoint.annotations.coverage import Coverage, pack_coverage, without
from somapoint.annotations.ledger import pack_ledger
from somapoint.annotations.model import ARTEFACT_CLASS
from somapoint.cells.artefacts import unite_artefacts
from somapoint.server import schemas
from somapoint.server.found_cells import FoundCells


def create_merge_plan(found: FoundCells, objects: schemas.Objects) -> schemas.MergePlan:
    present, run = objects.parsed(), found.coverage()
    plan = plan_merge(present, found.rows(), found.searched())
    coverage = [*without(present.searched, run.area, run.plane), run]
    remove, add, ledger = (
        base64.b64encode(content).decode()
        for content in (plan.remove.tobytes(), plan.add.tobytes(), pack_ledger(plan.ledger))
    )
    return schemas.MergePlan(
        remove=remove,
        add=add,
        ledger=ledger,
        coverage=pack_coverage(coverage),
        artefacts=None if objects.artefacts is None else _plan_artefacts(present, coverage),
    )


def _plan_artefacts(objects: ImageObjects, coverage: list[Coverage]) -> schemas.ArtefactPlan:
    run, name = coverage[-1], objects.annotations.source
    plan = plan_annotations(objects.current_artefact_record, coverage)
    notes = []
    if standing := plan.record.list_standing_artefacts([run], run.plane):
        causes = ", ".join(artefact.cause.lower() for artefact in standing)
        remedy = "delete its annotation" + ("" if run.has_artefact_cells else " and detect again")
        notes.append(
            f"{name}: the areas of class {ARTEFACT_CLASS} ({causes}) and any cells in them are "
            f"left out of the study table. To count one, {remedy}."
        )
    found = unite_artefacts(run.tissue.artefacts if run.tissue else ())
    if (found & plan.record.compute_overruled_area(run.plane)).area > 0:
        notes.append(f"{name}: the artefacts that you overruled are not marked again.")
    return schemas.ArtefactPlan(
        remove_ids=plan.remove_ids,
        add=[
            schemas.NewAnnotation(
                id=each.id, name=each.cause, class_name=ARTEFACT_CLASS, wkt=each.geometry.wkt
            )
            for each in plan.add
        ],
        record=pack_record(plan.record),
        notes=notes,
    )
