"""What the network's output means. It has half the height and width of the pixels."""

#: What the network's files are called in a model.
NAME = "maps"

#: Logit that a pixel is in a cell; logit that it is the centre; x and y from it to that centre.
FOREGROUND, CENTRE, OFFSET_X, OFFSET_Y = range(4)
MAP_COUNT = 4
OFFSET_UNIT_PX = 8.0

ALIGNMENT_PX = 16
#: No pixel further outside an aligned block than this affects the maps inside it.
FIELD_OF_VIEW_PX = 64

#: Two peaks are one cell if the centre map between them keeps this fraction of the lower one.
#: Mottled nuclei need a low one and crowded somata a high one. The first is the default.
RIDGE_FRACTIONS = (0.8, 0.65, 0.5, 0.92, 1.0)
