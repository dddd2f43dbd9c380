"""How long work tells its caller where it stands."""

from collections.abc import Iterator, Sequence


class Progress:
    """Receives progress and notes, and drops them. Subclass it to show them.

    Raising from `update` cancels the work and leaves no partial output.
    """

    def update(self, stage: str, done: int, total: int) -> None:
        """`done` of the `total` steps of `stage` are finished."""

    def note(self, message: str) -> None:
        """Something that the user should know, though it stops nothing."""

    def track[Item](self, stage: str, items: Sequence[Item]) -> Iterator[Item]:
        """Yield `items`, reporting each as a step of `stage`."""
        for done, item in enumerate(items):
            self.update(stage, done, len(items))
            yield item
        self.update(stage, len(items), len(items))


SILENT = Progress()
