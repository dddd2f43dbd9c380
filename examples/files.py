"""Train from QuPath's GeoJSON, save the model, and stream a slide's cells to a folder."""

from pathlib import Path

import somapoint
from somapoint.annotations.qupath_geojson import write_geojson
from somapoint.simulation.section import SimulatedSection

# Stand-ins for your slide and for the annotations that you export from QuPath.
folder = Path("somapoint-example")
folder.mkdir()
section = SimulatedSection(3072, 3072)
section.save(folder / "slide.tif")
write_geojson(folder / "slide.geojson", section.training_clicks())


class Notes(somapoint.Progress):
    def note(self, message):
        print(message)


# The clicks are found beside the image. "yen-watershed" takes seconds; "fast" is more accurate.
model = somapoint.train(folder / "slide.tif", method="yen-watershed", progress=Notes())
model.save(folder / "neurons.somapoint")

for result in somapoint.detect_to_folder(folder / "neurons.somapoint", folder, folder / "found"):
    print(result.error or f"{result.counts[0].count} cells in {result.detections}")
