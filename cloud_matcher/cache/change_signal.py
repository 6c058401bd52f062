"""Waking the threads that depend on a piece of shared state."""

import threading
from collections import deque
from collections.abc import Set

_STOP_POLL_SECONDS = 0.2
_MAX_LOGGED_CHANGES = 1000


class ChangeSignal:
    """A version counter, from 1, that any number of threads can wait on."""

    def __init__(self) -> None:
        self.version = 1
        self._condition = threading.Condition()

    def notify(self) -> None:
        with self._condition:
            self.version += 1
            self._condition.notify_all()

    def wait_for_change(self, known_version: int | None, stop: threading.Event) -> int | None:
        """Return the version once it differs from `known_version`, or None once `stop` is set."""
        with self._condition:
            while not stop.is_set():
                if self.version != known_version:
                    return self.version
                self._condition.wait(_STOP_POLL_SECONDS)
        return None


class ChangeLog(ChangeSignal):
    """A signal that also retains which keys its latest versions changed."""

    def __init__(self) -> None:
        super().__init__()
        self._changes: deque[Set[str]] = deque(maxlen=_MAX_LOGGED_CHANGES)

    def notify(self, keys: Set[str] | None = None) -> None:
        """Signal a change to `keys`, or to any key if None."""
        with self._condition:
            if keys is None:
                self._changes.clear()
            else:
                self._changes.append(keys)
            super().notify()

    def find_changed_keys(self, known_version: int | None) -> set[str] | None:
        """Return the keys changed since `known_version`, or None if any may have."""
        with self._condition:
            if known_version is None or self.version - known_version > len(self._changes):
                return None
            first = len(self._changes) - (self.version - known_version)
            return set().union(*list(self._changes)[first:])
