"""Connections and leases when a server or the network fails without closing any socket."""

import socket
import threading
from contextlib import closing
from unittest.mock import Mock, patch

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from broker.runtime import ThreadSupervisor
from cloud_matcher.db import leader_election
from cloud_matcher.db.connection import Database, open_connection
from cloud_matcher.db.leader_election import LeaderElection
from cloud_matcher.db.transport import PEER_TIMEOUT_SECONDS
from cloud_matcher.errors import DatabaseError
from cloud_matcher.timeouts import CentreTimeouts
from tests.harness.fakes.tcp_proxy import FaultyTcpProxy
from tests.harness.postgres import create_database, execute_statement
from tests.harness.waiting import wait_until


@pytest.fixture
def database_url():
    return create_database()


def get_port(database_url):
    return int(conninfo_to_dict(database_url)["port"])


def build_two_host_url(database_url, first_port):
    ports = f"{first_port},{get_port(database_url)}"
    return make_conninfo(database_url, host="127.0.0.1,127.0.0.1", port=ports)


def test_both_ends_of_pooled_connection_time_out_silent_peer(database_url):
    with closing(Database(database_url)) as database, database.transaction() as transaction:
        connection = transaction.connection
        server_values = connection.execute(
            "SELECT current_setting(name)::integer FROM unnest(%s::text[]) AS name",
            [["tcp_keepalives_idle", "tcp_keepalives_interval", "tcp_user_timeout"]],
        ).fetchall()
        with socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as client:
            client_values = [
                (client.getsockopt(socket.IPPROTO_TCP, option),)
                for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_USER_TIMEOUT)
            ]
    assert server_values == client_values == [(2,), (1,), (1000 * PEER_TIMEOUT_SECONDS,)]


def test_pool_stays_with_host_that_last_accepted(database_url):
    with FaultyTcpProxy(get_port(database_url)) as former_primary:
        url = build_two_host_url(database_url, former_primary.port)
        with open_connection(url) as connection:
            assert connection.info.port == former_primary.port
        former_primary.disconnect()
        with open_connection(url) as connection:
            assert connection.info.port == get_port(database_url)
        former_primary.restore()
        with closing(Database(url)) as database, database.transaction() as transaction:
            assert transaction.connection.info.port == get_port(database_url)


def test_url_with_several_hosts_rejects_read_only_server(database_url):
    name = conninfo_to_dict(database_url)["dbname"]
    execute_statement(database_url, f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    url = build_two_host_url(database_url, get_port(database_url))
    with pytest.raises(DatabaseError, match="read-only"), open_connection(url):
        pass


def test_connection_error_names_cause_for_each_host(database_url):
    with FaultyTcpProxy(get_port(database_url)) as standby:
        standby.disconnect()
        ports = f"{get_port(database_url)},{standby.port}"
        url = make_conninfo(database_url, host="127.0.0.1,127.0.0.1", port=ports, dbname="absent")
        expected = rf'"absent" does not exist.*port {standby.port}'
        with pytest.raises(DatabaseError, match=expected), open_connection(url):
            pass


def test_leader_stops_before_lease_expires_while_renewal_is_blocked():
    clock, events, unblocked = Mock(return_value=100.0), [], threading.Event()

    def renew_lease(*_):
        if "started" not in events:
            return True
        events.append("blocked")
        unblocked.wait()
        return False

    def run_as_leader(stop):
        events.append("started")
        stop.wait()
        events.append("stopped")

    timeouts = CentreTimeouts(lease_seconds=10, lease_renewal_seconds=0.02)
    database = Mock(is_unavailable=False)
    election = LeaderElection(database, "test", "first", lambda: [run_as_leader], timeouts)
    with (
        patch.multiple(leader_election, renew_lease=renew_lease, time=Mock(monotonic=clock)),
        ThreadSupervisor([election.run], Mock()),
    ):
        try:
            wait_until(lambda: "blocked" in events)
            clock.return_value = 109.97
            wait_until(lambda: "stopped" in events)
        finally:
            unblocked.set()
