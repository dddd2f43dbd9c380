"""Train on one array and its clicks, then outline and score the cells of another."""

import somapoint
from somapoint.simulation.section import SimulatedSection

# Any (height, width) or (height, width, channels) array will do. These two are simulated.
clicked, unseen = (SimulatedSection(2048, 2048, seed) for seed in (1, 2))

model = somapoint.train(
    clicked.read(clicked.box), clicked.centres_xy, pixel_size_um=0.22, effort="quick"
)
cells = somapoint.detect(model, unseen.read(unseen.box), pixel_size_um=0.22)

print(f"{len(cells)} cells; the first is at {cells.centroids_xy[0]}")
print(f"det-F1 {somapoint.evaluate(cells, unseen.centres_xy).det_f1:.3f}")
