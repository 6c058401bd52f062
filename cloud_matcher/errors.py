"""Errors whose messages are shown to operators."""


class CentreError(Exception):
    """The centre cannot perform the operation."""


class NotFoundError(CentreError):
    """No record has the given name or id."""


class ConflictError(CentreError):
    """The operation conflicts with the current state."""


class DatabaseError(CentreError):
    """The database is unavailable, or rejected a statement."""


class StorageError(DatabaseError):
    """The database rejected a write, because it is full or read-only."""


class UnknownCommitError(DatabaseError):
    """The connection was lost during a commit, whose result could not be checked."""


class PartialOutcomeError(CentreError):
    """A change took effect, and a later step of the same request failed."""


class PhotoError(CentreError):
    """A photo cannot be used for enrolment."""


class WorkerError(CentreError):
    """A worker process died or exceeded a limit. The same call may succeed later."""


class MemoryLimitError(WorkerError):
    """A call needs more memory than its worker process may allocate."""


class AuthenticationError(CentreError):
    """A password or an invitation is invalid."""


class RateLimitError(CentreError):
    """The rate limit on attempts has been reached."""
