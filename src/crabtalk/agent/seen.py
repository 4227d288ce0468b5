"""Which version of each file the model has seen, so that a write erases nothing unseen."""

from msgspec import Struct


class FileView(Struct, frozen=True, omit_defaults=True):
    """Consecutive lines of one version of a file."""

    path: str
    digest: str
    first: int = 1
    last: int | None = None
    """None if they reach the end of the file."""
    written: bool = False
    """Whether the model wrote them, rather than was shown them."""


class SeenFiles:
    """The views that the model has had of each file's latest version."""

    def __init__(self) -> None:
        self._views: dict[str, set[FileView]] = {}
        self._unheard: list[FileView] = []

    def add(self, view: FileView) -> None:
        """A read counts only for later replies: the calls beside it were written without it."""
        if view.written:
            self._unheard = [read for read in self._unheard if read.path != view.path]
            self._keep(view)
        else:
            self._unheard.append(view)

    def model_replied(self) -> None:
        for view in self._unheard:
            self._keep(view)
        self._unheard.clear()

    def forget(self) -> None:
        """For when earlier results have left the prompt."""
        self._views.clear()

    def knows_another_version(self, path: str, digest: str) -> bool:
        return any(view.digest != digest for view in self._views.get(path, ()))

    def first_unseen_line(self, path: str, digest: str) -> int | None:
        """None if the model has seen all of that version."""
        line = 1
        for view in sorted(self._views.get(path, ()), key=lambda view: view.first):
            if view.digest != digest or view.first > line:
                break
            if view.last is None:
                return None
            line = max(line, view.last + 1)
        return line

    def _keep(self, view: FileView) -> None:
        if self.knows_another_version(view.path, view.digest):
            del self._views[view.path]
        self._views.setdefault(view.path, set()).add(view)
