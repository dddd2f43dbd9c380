"""How many clicks there are, and whether they teach."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from somapoint.annotations.model import Annotations
from somapoint.annotations.regions import audit_clicks, clicked_regions
from somapoint.errors import InputError

CLICKS_TO_AIM_FOR = 500


@dataclass(frozen=True)
class ClickSurvey:
    #: The clicks that would teach, by class; "" is no class.
    teaching: dict[str, int]
    advice: str


def survey_clicks(images: Sequence[Annotations]) -> ClickSurvey:
    teaching: Counter[str] = Counter()
    clicks = unfinished = 0
    for annotations in images:
        cells = annotations.select(annotations.is_cell(None))
        clicks += int((~audit_clicks(cells)).sum())
        unfinished += sum(area.is_unfinished for area in cells.areas)
        for plane in cells.used_planes():
            on_plane = cells.on_plane(plane)
            try:
                regions = clicked_regions(on_plane, None)
            except InputError:
                continue  # Training says what is wrong; here these clicks simply do not count.
            teaching.update(on_plane.classes[on_plane.inside(*regions)])
    advice = (
        f"{clicks:,} clicks so far, {teaching.total():,} of them in finished regions. "
        f"Aim for about {CLICKS_TO_AIM_FOR}."
    )
    if unfinished:
        advice += (
            f" {unfinished} box(es) are unfinished and teach nothing yet: click every cell in one, "
            "then choose Mark finished."
        )
    return ClickSurvey(dict(teaching), advice)
