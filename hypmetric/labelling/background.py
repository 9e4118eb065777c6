"""The thread that does a workspace's slow work while a person labels."""

from collections.abc import Callable
from threading import Event, Thread
from typing import Self

from hypmetric.errors import first_line
from hypmetric.labelling.workspace import Workspace
from hypmetric.runtime.console import log

IDLE, AFTER_ERROR = 1.0, 10.0  # Seconds between looks at the project, which another process may change too.


class Background:
    """Within this context, photos are encoded and the classifier follows the decisions.

    Args:
        workspace: The work to do.
        tidy: What to call after each piece of it.

    Attributes:
        error: Why the latest piece of work failed, or ``""``. Labelling goes on, and the work is tried again.
    """

    def __init__(self, workspace: Workspace, tidy: Callable[[], None]) -> None:
        self.workspace, self._tidy, self.error = workspace, tidy, ""
        self._thread, self._woken, self._stopping = Thread(target=self._run), Event(), False

    def wake(self) -> None:
        """Say that there may be new work."""
        self._woken.set()

    def _run(self) -> None:
        while not self._stopping:
            self._woken.clear()
            try:
                worked, self.error = self.workspace.work(), ""
            except Exception as error:  # Nobody waits for this thread, so the page must be told.
                message = first_line(error) or type(error).__name__
                if message != self.error:
                    log.warning("%s", message)
                worked, self.error = False, message
            if worked:
                self._tidy()
            elif not self._stopping:
                self._woken.wait(AFTER_ERROR if self.error else IDLE)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping = True
        self.wake()
        self._thread.join()
