"""What to search in an image, and what to measure."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import shapely

from somapoint.annotations.model import ARTEFACT_CLASS, KEEP_CLASS, Area, Plane
from somapoint.annotations.reading import AnnotationSource, read_annotations
from somapoint.annotations.regions import search_regions, whole_image
from somapoint.cells.positivity import Positivity
from somapoint.errors import InputError
from somapoint.images.image import Image
from somapoint.images.opening import ImageSource, check_pixel_size, image_stem, open_image
from somapoint.images.planes import first_filled_plane
from somapoint.progress import Progress
from somapoint.workflows.assembly import AreaRules

MIN_TILE_PX, MAX_TILE_PX = 32, 8192


class SearchArea(NamedTuple):
    #: The areas to count in.
    regions: list[Area]
    #: What of them is searched; None if that is the whole image.
    geometry: shapely.Geometry | None
    rules: AreaRules


@dataclass(frozen=True)
class Search:
    """`somapoint.detect` describes each field."""

    tile_px: int | None = None
    pixel_size_um: float | None = None
    z: int | None = None
    t: int = 0
    channels: Sequence[str] = ()
    texture: bool = False
    positivity: Positivity | None = None
    keep_artefacts: bool = False

    def __post_init__(self) -> None:
        if self.tile_px is not None and not MIN_TILE_PX <= self.tile_px <= MAX_TILE_PX:
            raise InputError(
                "--tile-size",
                f"{self.tile_px} is out of range",
                f"Give {MIN_TILE_PX} to {MAX_TILE_PX}",
            )
        check_pixel_size(self.pixel_size_um)

    def open(self, source: ImageSource, scene: int, progress: Progress) -> tuple[Image, Plane]:
        plane = (self.z or 0, self.t)
        image = open_image(source, self.pixel_size_um, plane, scene)
        if self.z is None and image.z_count > 1:
            if (filled := first_filled_plane(source, scene, self.t)) != plane:
                image.close()
                image, plane = open_image(source, self.pixel_size_um, filled, scene), filled
            progress.note(
                f"{image.name}: of {image.z_count} z planes, z {plane[0]} is searched. See --z."
            )
        if image.t_count > 1:
            progress.note(
                f"{image.name}: of {image.t_count} times, t {self.t} is searched. See --t."
            )
        return image, plane

    def read_area(self, image: Image, plane: Plane, source: AnnotationSource | None) -> SearchArea:
        regions: list[Area] = []
        geometry, overrules = None, []
        if source is not None:
            marks = read_annotations(source).for_plane(plane)
            regions, geometry = search_regions(marks, image.box)
            overrules = [area for area in marks.areas if area.has_class(ARTEFACT_CLASS, KEEP_CLASS)]
        rules = AreaRules(overrules, self.keep_artefacts, has_regions=bool(regions))
        return SearchArea(regions or [whole_image(image.box)], geometry, rules)


def section_path(image: Path, scene: int) -> Path:
    """The name that a scene's results and regions go by: `a.czi`, then `a-scene1.czi`."""
    stem = image_stem(image)
    return (
        image.with_name(f"{stem}-scene{scene}{image.name.removeprefix(stem)}") if scene else image
    )
