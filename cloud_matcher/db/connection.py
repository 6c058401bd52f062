"""Connections, transactions, named queries, and the mapping of driver errors to ours."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from functools import partial
from typing import Any, NoReturn, TypeVar

import psycopg
from psycopg.abc import Params
from psycopg.rows import RowFactory, RowMaker, TupleRow, args_row, kwargs_row, scalar_row
from psycopg_pool import ConnectionPool

from cloud_matcher.db.listener import NotificationListener
from cloud_matcher.db.migrate import apply_migrations, load_migrations
from cloud_matcher.db.queries import QUERIES
from cloud_matcher.db.transport import (
    CONNECT_TIMEOUT_SECONDS,
    PEER_TIMEOUT_SECONDS,
    STREAMING_PEER_TIMEOUT_SECONDS,
    FailoverConnection,
    build_connection_options,
)
from cloud_matcher.errors import ConflictError, DatabaseError, StorageError

Connection = psycopg.Connection[TupleRow]
Record = TypeVar("Record")

# Longer than the interval of a matcher's heartbeat, and of a door's retry of an event.
_STORAGE_ERROR_SECONDS = 15
_CONSTRAINT_MESSAGES = {
    "card_enrolments_door_taken": "a card is being issued at that door; finish or cancel that",
    "cards_taken": "someone holds that card already",
    "doors_name_taken": "a door has that name already; choose another, or revoke that door first",
    "doors_need_schedule": "a door is unlocked by that schedule; change its mode first",
    "doors_need_zone": "that zone has doors; move them first",
    "doors_panel_works_the_lock": "a door with a panel is unlocked by the panel's own schedules",
    "enrolments_door_taken": "someone is being enrolled at that door; finish or cancel that first",
    "groups_name_taken": "a group has that name already",
    "holidays_taken": "those days are a holiday already",
    "operators_name_taken": "an operator has that name already",
    "people_name_taken": "someone has that name already; give one of them a staff id",
    "people_pin_comes_first": "set their ordinary PIN before a duress PIN",
    "people_pins_differ": "a duress PIN must differ from the ordinary one",
    "people_staff_id_taken": "someone has that staff id already",
    "people_valid_in_order": "their access would end before it begins",
    "rollouts_one_at_a_time": "a rollout is under way; let it end, or roll it back",
    "rules_need_schedule": "a rule uses that schedule; remove the rule first",
    "rules_taken": "that rule exists already",
    "schedules_name_taken": "a schedule has that name already",
    "zones_name_taken": "a zone has that name already",
}


@contextmanager
def open_connection(
    url: str, peer_timeout_seconds: int = STREAMING_PEER_TIMEOUT_SECONDS
) -> Iterator[Connection]:
    """Connect to `url` outside the pool."""
    options = build_connection_options(url, peer_timeout_seconds)
    with translate_errors(), FailoverConnection.connect(url, **options) as connection:
        yield connection


@contextmanager
def translate_errors() -> Iterator[None]:
    """Raise ConflictError for a known constraint, and DatabaseError for any other driver error."""
    try:
        yield
    except psycopg.Error as error:
        if message := _CONSTRAINT_MESSAGES.get(error.diag.constraint_name or ""):
            raise ConflictError(message) from error
        cause = str(error).partition("\n")[0]
        if isinstance(error, psycopg.errors.DiskFull | psycopg.errors.ReadOnlySqlTransaction):
            raise StorageError(f"database: {cause}") from error
        raise DatabaseError(f"database: {cause}") from error


def _create_row_maker(
    row_type: Callable[..., Record], cursor: psycopg.Cursor[Any]
) -> RowMaker[Record]:
    """Pass the columns by name, or by position if that is equivalent, which is twice as fast."""
    names = tuple(column.name for column in cursor.description or ())
    is_in_order = names == getattr(row_type, "__match_args__", None)
    return (args_row if is_in_order else kwargs_row)(row_type)(cursor)


class Executor(ABC):
    """Runs the statements in queries/ by name, with parameters by position or by name."""

    @abstractmethod
    def _acquire_connection(self) -> AbstractContextManager[Connection]: ...

    def fetch_all(
        self, row_type: Callable[..., Record], query: str, /, *values: object, **named: object
    ) -> list[Record]:
        """Return the rows of `query`, passing each column to `row_type` by its name."""
        return self._fetch(partial(_create_row_maker, row_type), query, named or values)

    def fetch_one(
        self, row_type: Callable[..., Record], query: str, /, *values: object, **named: object
    ) -> Record | None:
        """Return the first row of `query` as a `row_type`, or None if it has none."""
        return next(iter(self.fetch_all(row_type, query, *values, **named)), None)

    def fetch_column(self, query: str, /, *values: object, **named: object) -> list[Any]:
        """Return the first column of every row of `query`."""
        return self._fetch(scalar_row, query, named or values)

    def fetch_scalar(self, query: str, /, *values: object, **named: object) -> Any:
        """Return the first column of the first row of `query`, or None if it has none."""
        return next(iter(self.fetch_column(query, *values, **named)), None)

    def execute(self, query: str, /, *values: object, **named: object) -> int:
        """Run `query`, and return the number of rows that it changed or selected."""
        with translate_errors(), self._acquire_connection() as connection:
            return connection.execute(QUERIES[query], named or values).rowcount

    def execute_many(self, query: str, rows: Iterable[Params]) -> None:
        with translate_errors(), self._acquire_connection() as connection:
            connection.cursor().executemany(QUERIES[query], rows)

    def _fetch(self, row_factory: RowFactory[Record], query: str, values: Params) -> list[Record]:
        # Never prepared: a generic plan cannot drop optional conditions.
        with translate_errors(), self._acquire_connection() as connection:
            cursor = connection.cursor(row_factory=row_factory, binary=True)
            return cursor.execute(QUERIES[query], values, prepare=False).fetchall()

    @contextmanager
    def transaction(self, *, commit: bool = True) -> Iterator["Transaction"]:
        """Begin a transaction, or a savepoint inside one. Roll it back unless `commit`."""
        with (
            translate_errors(),
            self._acquire_connection() as connection,
            connection.transaction(force_rollback=not commit),
        ):
            yield Transaction(connection)


class Transaction(Executor):
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def get_start_time(self) -> datetime:
        """Return the database's time at the start of this transaction."""
        start_time: datetime = self.fetch_scalar("get_start_time")
        return start_time

    def use_read_only_snapshot(self) -> None:
        """Make all later queries read one snapshot. Call this before any query."""
        self.execute("read_one_snapshot")

    def acquire_advisory_lock(
        self, lock_name: str, idle_timeout_seconds: float | None = None
    ) -> None:
        """Block until this transaction holds the advisory lock `lock_name`.

        Postgres aborts the transaction once it has been idle for `idle_timeout_seconds`, so that a
        stalled process releases the lock.
        """
        if idle_timeout_seconds:
            self.fetch_scalar("set_idle_timeout", f"{idle_timeout_seconds}s")
        self.fetch_scalar("acquire_advisory_lock", lock_name)

    def _acquire_connection(self) -> AbstractContextManager[Connection]:
        return nullcontext(self.connection)


class Database(Executor):
    def __init__(self, url: str) -> None:
        """Connect to `url` and apply the migrations. Raises DatabaseError if it is unreachable."""
        self._url = url
        self._storage_error_at = -math.inf
        with open_connection(url, PEER_TIMEOUT_SECONDS) as connection:
            apply_migrations(connection, load_migrations())
        self._pool = ConnectionPool(
            url,
            connection_class=FailoverConnection,
            kwargs=build_connection_options(url, PEER_TIMEOUT_SECONDS),
            open=True,
            check=ConnectionPool.check_connection,
            min_size=1,
            max_size=16,
            timeout=CONNECT_TIMEOUT_SECONDS,
            reconnect_timeout=CONNECT_TIMEOUT_SECONDS,
        )
        self.listener = NotificationListener(self._open_session, self)

    @property
    def is_unavailable(self) -> bool:
        """Known only while `listener` has subscribers."""
        return self.listener.is_database_unavailable

    @property
    def is_rejecting_writes(self) -> bool:
        """Whether a write of this process has raised StorageError in the last few seconds."""
        return time.monotonic() < self._storage_error_at + _STORAGE_ERROR_SECONDS

    def close(self) -> None:
        self._pool.close()

    @contextmanager
    def _acquire_connection(self) -> Iterator[Connection]:
        with self._pool.connection() as connection:
            try:
                with translate_errors():
                    yield connection
            except StorageError:
                self._storage_error_at = time.monotonic()
                # A session keeps its read-only default after the database's has been reset.
                connection.close()
                raise

    @contextmanager
    def _open_session(self) -> Iterator[Transaction]:
        """Yield an executor on a connection outside the pool, in autocommit mode."""
        with open_connection(self._url, PEER_TIMEOUT_SECONDS) as connection:
            yield Transaction(connection)


class UnavailableDatabase(Database):
    """Stands in for the database of a centre that has started without one."""

    def __init__(self) -> None:
        """Connect to nothing."""

    @property
    def is_unavailable(self) -> bool:
        return True

    def _acquire_connection(self) -> NoReturn:
        raise DatabaseError("database: it has been away since the centre started")
