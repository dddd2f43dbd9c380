"""Whether runs of one model give counts that may be summed and compared."""

from collections.abc import Mapping, Sequence
from typing import Any

from somapoint.annotations.regions import WHOLE_IMAGE_NAME
from somapoint.cells.section import Section
from somapoint.errors import InputError
from somapoint.images.scaling import LOCAL_NORMALISATION


def list_sections_without_tissue(sections: Sequence[Section]) -> list[Section]:
    """Return those that release 0.1.0 counted, unless all of `sections` are such."""
    outdated = [section for section in sections if section.area_basis is None]
    return outdated if len(outdated) < len(sections) else []


def check_area_bases(subject: str, sections: Sequence[Section]) -> None:
    """Raise InputError if whole-image areas are among newer ones. Drawn regions stay comparable."""
    outdated = list_sections_without_tissue(sections)
    if names := [each.image for each in outdated if each.counts[0].region == WHOLE_IMAGE_NAME]:
        raise InputError(
            subject,
            "mixes newer areas with the whole-image areas of somapoint 0.1.0, which include glass",
            f"Detect again, over all that was searched, in: {', '.join(names)}",
        )


def check_comparable(subject: str, runs: Sequence[tuple[str, Mapping[str, Any]]]) -> None:
    """Raise InputError if the (name, settings) of `runs` mix normalisations or engines."""
    # Format 1 recorded neither. It scaled fluorescence by the whole image, and brightfield as now.
    outdated = [name for name, run in runs if run.get("normalisation") != LOCAL_NORMALISATION]
    if 0 < len(outdated) < len(runs):
        raise InputError(
            subject,
            "mixes local normalisation with the whole-image normalisation of somapoint 0.1.0",
            f"Detect again in: {', '.join(outdated)}",
        )
    names_by_engine: dict[str, list[str]] = {}
    for name, run in runs:
        if engine := run.get("engine"):
            names_by_engine.setdefault(engine, []).append(name)
    if len(names_by_engine) > 1:
        common, *others = sorted(names_by_engine, key=lambda key: -len(names_by_engine[key]))
        names = [name for engine in others for name in names_by_engine[engine]]
        raise InputError(
            subject,
            f"mixes the engines {' and '.join(names_by_engine)}, whose counts differ slightly",
            f"Detect again with SOMAPOINT_ENGINE={common} in: {', '.join(names)}",
        )
