"""A sample of a large image's pixels."""

from somapoint.images.image import Box

_WINDOW_PX = 256
_WINDOWS_PER_SIDE = 8


def overview_windows(whole: Box) -> list[Box]:
    """The whole of a small image; of a large one, windows spread evenly over it."""

    def list_spans(size_px: int) -> list[tuple[int, int]]:
        if size_px <= _WINDOW_PX * _WINDOWS_PER_SIDE:
            return [(0, size_px)]
        centres = [(index + 0.5) / _WINDOWS_PER_SIDE for index in range(_WINDOWS_PER_SIDE)]
        starts = [int(centre * size_px) - _WINDOW_PX // 2 for centre in centres]
        return [(start, start + _WINDOW_PX) for start in starts]

    return [
        Box(left, top, right, bottom)
        for top, bottom in list_spans(whole.bottom)
        for left, right in list_spans(whole.right)
    ]
