"""A Postgres primary and its synchronous standby, with TLS, passwords and fsync."""

import os
import secrets
from dataclasses import replace

from infra.site.ca import CertificateAuthority
from tests.benchmarks.cluster.network import SUBNET_PREFIX
from tests.harness.postgres import PostgresCluster, accepts_connections, execute_statement
from tests.harness.waiting import wait_until

DATABASE_MACHINES = ("db1", "db2")


class ReplicatedPostgres(PostgresCluster):
    """The superuser connects over Unix sockets, which no partition affects."""

    def __init__(self, network, log_directory):
        super().__init__()
        self._network, self._log_directory, self.processes = network, log_directory, {}
        self.primary, self.standby = DATABASE_MACHINES

    def start(self):
        """Start both servers, and return the URL of an empty database for a site."""
        password, addresses = (
            secrets.token_hex(),
            [*map(self._network.get_address, DATABASE_MACHINES)],
        )
        tls = CertificateAuthority.create("postgres").issue_server_identity("postgres", addresses)
        self._write_file("authority.crt", tls.authority)
        self._write_file("server.pem", tls.certificate + tls.private_key)
        self._write_file(
            "pg_hba.conf",
            f"local all all trust\nhostssl all,replication all {SUBNET_PREFIX}.0/24 scram-sha-256",
        )
        self.run_initdb("-U", "provider").rename(self._directory / self.primary)
        self._start_server(self.primary)
        for statement in (
            f"CREATE ROLE replicator LOGIN REPLICATION PASSWORD '{password}'",
            f"CREATE ROLE owner LOGIN PASSWORD '{password}'",
            "CREATE DATABASE doors OWNER owner",
        ):
            execute_statement(self._build_admin_url(self.primary, "postgres"), statement)
        # Without `sslcert`, libpq fails on root's home directory, which the account cannot read.
        source_url = f"postgresql://replicator:{password}@{addresses[0]}?sslcert=none"
        with self._network.enter_namespace(self.standby):
            options = ("-d", source_url, "-D", self.standby, "-R", "-c", "fast", "--no-sync")
            self._build_command("pg_basebackup", *options).run()
        self._start_server(self.standby)
        self.execute_sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
        self.execute_sql("SELECT pg_reload_conf()")
        wait_until(
            lambda: self.execute_sql("SELECT sync_state FROM pg_stat_replication") == [("sync",)]
        )
        return (
            f"postgresql://owner:{password}@{','.join(addresses)}/doors"
            f"?target_session_attrs=read-write&sslrootcert={self._directory / 'authority.crt'}"
        )

    @property
    def admin_url(self):
        return self._build_admin_url(self.primary)

    def execute_sql(self, statement, *values):
        return execute_statement(self.admin_url, statement, *values)

    def promote_standby(self):
        self.primary, self.standby = self.standby, None
        assert self.execute_sql("SELECT pg_promote()") == [(True,)]

    def _start_server(self, machine):
        (socket_directory := self._directory / f"{machine}-socket").mkdir()
        os.chown(socket_directory, *self._account)
        settings = {
            "listen_addresses": self._network.get_address(machine),
            "unix_socket_directories": socket_directory,
            "max_connections": 200,
            "hba_file": self._directory / "pg_hba.conf",
            "ssl": "on",
            "ssl_cert_file": self._directory / "server.pem",
            "ssl_key_file": self._directory / "server.pem",
        }
        options = [f"--{key}={value}" for key, value in settings.items()]
        command = self._build_command("postgres", "-D", machine, *options)
        command = replace(command, log_file=self._log_directory / f"{machine}.log")
        with self._network.enter_namespace(machine):
            self.processes[machine] = process = command.spawn()
        self.callback(process.wait)
        self.callback(process.send_signal, command.stop_signal)
        wait_until(lambda: accepts_connections(self._build_admin_url(machine, "postgres")), 30)

    def _build_admin_url(self, machine, database="doors"):
        return f"postgresql://provider@/{database}?host={self._directory / machine}-socket"

    def _write_file(self, name, text):
        (path := self._directory / name).write_text(text)
        path.chmod(0o600)
        os.chown(path, *self._account)
