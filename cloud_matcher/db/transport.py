"""How a connection reaches Postgres: TLS, the choice among hosts, and detecting a silent peer."""

import re
from typing import Any, ClassVar, Self

import psycopg
from psycopg.abc import ConnDict
from psycopg.conninfo import conninfo_attempts, conninfo_to_dict, make_conninfo
from psycopg.rows import TupleRow

from cloud_matcher.db.queries import QUERIES
from cloud_matcher.errors import CentreError

CONNECT_TIMEOUT_SECONDS = 3
PEER_TIMEOUT_SECONDS = 5
"""How long either end keeps a connection whose packets the other does not acknowledge.

Linux's defaults would block a query, or keep a lost client's locks, for 15 minutes to 2 hours.
"""

STREAMING_PEER_TIMEOUT_SECONDS = 30
"""The timeout also applies while a live peer does not read, as when COPY waits for a disk."""

# A Unix socket, or loopback.
_LOCAL_HOST_PATTERN = re.compile(r"|[/@].*|localhost|::1|127(\.\d+){3}")


def build_connection_options(url: str, peer_timeout_seconds: int) -> dict[str, Any]:
    """Return the options for `FailoverConnection.connect`. A remote host gets verified TLS."""
    try:
        parameters = conninfo_to_dict(url)
    except psycopg.ProgrammingError:  # its message quotes the password
        raise CentreError("the database's URL is malformed; percent-encode the password") from None
    options = {
        "autocommit": True,
        "client_encoding": "utf8",
        "connect_timeout": CONNECT_TIMEOUT_SECONDS,
        "keepalives_idle": 2,
        # The kernel checks an idle connection's timeout only when a probe is due.
        "keepalives_interval": 1,
        "tcp_user_timeout": 1000 * peer_timeout_seconds,
    }
    hosts, addresses = (str(parameters.get(key, "")).split(",") for key in ("host", "hostaddr"))
    if "sslmode" not in parameters and not all(
        map(_LOCAL_HOST_PATTERN.fullmatch, hosts + addresses)
    ):
        # libpq's default accepts any server, and one that impersonates the database opens doors.
        options["sslmode"] = "verify-full"
    if "target_session_attrs" not in parameters and max(len(hosts), len(addresses)) > 1:
        options["target_session_attrs"] = "read-write"  # libpq's default accepts a standby
    return options


class FailoverConnection(psycopg.Connection[TupleRow]):
    """Tries first the server that last accepted its URL, and gives the server its own timeouts.

    In the URL's order, every connection would wait for a lost primary for as long as a query waits
    for the pool, and would return to that primary if it came back.
    """

    _last_attempts: ClassVar[dict[str, ConnDict]] = {}

    @classmethod
    def connect(cls, conninfo: str = "", **options: Any) -> Self:
        attempts = conninfo_attempts(conninfo_to_dict(conninfo))
        last_attempt = cls._last_attempts.get(conninfo)
        causes: list[str] = []
        for attempt in sorted(attempts, key=lambda attempt: attempt != last_attempt):
            try:
                connection = super().connect(make_conninfo("", **attempt), **options)
            except psycopg.OperationalError as error:
                causes.append(str(error).partition("\n")[0])
                continue
            cls._last_attempts[conninfo] = attempt
            try:
                connection.execute(QUERIES["set_tcp_timeouts"], options)
            except BaseException:
                connection.close()
                raise
            return connection
        # The last attempt is usually at a standby, whose error would hide the primary's.
        raise psycopg.OperationalError("; ".join(causes))
