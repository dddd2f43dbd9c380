"""In a module of its own, which a child process can import."""

from contextlib import AbstractContextManager

from somapoint import Progress


class Meddling(Progress, AbstractContextManager):
    """Touches a file after it was loaded and before it is saved, as another program might."""

    def __init__(self, file):
        self.file = file

    def update(self, stage, done, total):
        if stage == "Fetching outlines":
            self.file.touch()

    def __exit__(self, *error):
        return None
