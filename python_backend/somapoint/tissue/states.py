"""The state of one patch of the working image."""

from enum import IntEnum


class PatchState(IntEnum):
    """Every state above `TISSUE` is an artefact: tissue whose cells cannot be counted."""

    #: No tissue: bare glass, an unscanned area, or ink or dust on glass.
    GLASS = 0
    TISSUE = 1
    FOLD = 2
    OUT_OF_FOCUS = 3
    #: A pen stroke over tissue, in brightfield.
    INK = 4
