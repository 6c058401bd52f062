"""Installs the layout of docs/scaling.md with the real commands, one machine to a namespace."""

import shutil
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from infra.servers.mosquitto import CONFIGURATION_FILE, find_mosquitto
from infra.servers.process import ProcessSpec, UnixAccount
from infra.site.directory import Site, write_settings
from infra.site.settings import BrokerSettings, DatabaseSettings
from tests.benchmarks.cluster.network import Network
from tests.benchmarks.cluster.postgres import DATABASE_MACHINES, ReplicatedPostgres
from tests.benchmarks.synthetic_data import insert_doors, insert_enrolled_people
from tests.benchmarks.temporary_site import MODEL_DIRECTORY
from tests.harness.processes import DOORWARD_COMMAND, run_cli_subprocess
from tests.harness.site import SiteHarness
from tests.harness.waiting import wait_until

CENTRES = ("centre1", "centre2")
MATCHERS = ("matcher1", "matcher2", "matcher3")
# Centres and matchers tell each other apart by host name.
_SET_HOST_NAME = ("--uts", "sh", "-c", 'hostname "$0" && exec "$@"')


class Cluster(ExitStack):
    """Until it closes, the thread that calls `install` is on the machine `doors`."""

    def __init__(self, log_directory):
        super().__init__()
        self.processes, self._log_directory = {}, log_directory.absolute()

    def install(self, door_count, person_count, delay_seconds):
        mosquitto = find_mosquitto()
        self._directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        machines = ["doors", "broker", *DATABASE_MACHINES, *CENTRES, *MATCHERS]
        self.network = self.enter_context(Network(machines, delay_seconds))
        self.postgres = self.enter_context(ReplicatedPostgres(self.network, self._log_directory))
        self.network.start()
        self.enter_context(self.network.enter_namespace("doors"))
        self._create_site(self.postgres.start())
        self._insert_site_data(door_count, person_count)
        self.callback(self._kill_processes)

        self.start_machine(CENTRES[0])
        wait_until(
            lambda: self._validate_processes() or "No broker at" in self.read_log(CENTRES[0])
        )
        self._start_broker(mosquitto)
        self.run_command("matcher", "export", self._directory / "site.matcher")
        for machine in (*CENTRES[1:], *MATCHERS):
            self.start_machine(machine)
        wait_until(self.is_complete, description="every matcher is answering")

    def run_command(self, *arguments):
        result = run_cli_subprocess(*arguments, "--site", self._directory / "site")
        assert result.returncode == 0, f"doorward {arguments} failed: {result.stderr}"

    def start_machine(self, machine):
        arguments = ["matcher", "run", self._directory / "site.matcher"]
        if machine in CENTRES:
            arguments = ["centre", "--site", self.site.directory]
        command = [shutil.which("unshare"), *_SET_HOST_NAME, machine, *DOORWARD_COMMAND, *arguments]
        self._spawn_process(ProcessSpec(machine, command, self._get_log_path(machine)))

    def kill_machine(self, machine):
        process = self.processes.pop(machine)
        for member in list_process_tree(process):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()

    def read_log(self, machine):
        return self._get_log_path(machine).read_text()

    def is_complete(self):
        """Return whether every machine is answering. Fails if a process has exited."""
        self._validate_processes()
        return self.list_answering_machines() == {*CENTRES, *MATCHERS}

    def list_answering_machines(self, since=None):
        """Return the machines whose heartbeats say so, in the last 2 s and after `since`."""
        rows = self.postgres.execute_sql(
            "SELECT name FROM matchers"
            " WHERE is_answering AND seen_at > greatest(now() - interval '2 s', %s)",
            since,
        )
        return {_get_machine(name) for (name,) in rows}

    def find_leader(self, lease_name):
        """Return the machine that holds the lease `lease_name`, or None."""
        rows = self.postgres.execute_sql(
            "SELECT holder FROM leases WHERE duty = %s AND ends_at > now()", lease_name
        )
        return _get_machine(rows[0][0]) if rows else None

    def _create_site(self, database_url):
        host, directory = self.network.get_address(CENTRES[0]), self._directory / "site"
        self.run_command("init", "--host", host, "--no-liveness", "--models", MODEL_DIRECTORY)
        external_servers = {
            "broker": BrokerSettings(host=self.network.get_address("broker")),
            "database": DatabaseSettings(url=database_url),
        }
        write_settings(directory, Site(directory).settings.model_copy(update=external_servers))
        self.site = Site(directory)
        self.run_command("matcher", "list")  # applies the migrations as the database's owner

    def _insert_site_data(self, door_count, person_count):
        """Insert as the superuser, since the bulk inserts disable triggers."""
        database = DatabaseSettings(url=self.postgres.admin_url)
        harness = SiteHarness.from_directory(self.site.directory, runs_centre=False)
        harness.site.settings = self.site.settings.model_copy(update={"database": database})
        with harness:
            self.faces = insert_enrolled_people(harness, person_count)
            self.door_ids, self.model = insert_doors(harness, door_count), harness.model

    def _start_broker(self, mosquitto):
        directory = self._directory / "broker"
        subprocess.run(["/bin/cp", "-a", self.site.directory / "broker", directory], check=True)
        self._spawn_process(
            ProcessSpec(
                "broker",
                [mosquitto, "-c", CONFIGURATION_FILE],
                self._get_log_path("broker"),
                UnixAccount.get_unprivileged("mosquitto"),
                directory,
            )
        )

    def _validate_processes(self):
        for machine, process in self.processes.items():
            assert process.poll() is None, f"{machine} has exited: {self.read_log(machine)[-2000:]}"

    def _spawn_process(self, spec):
        with self.network.enter_namespace(spec.name):
            self.processes[spec.name] = spec.spawn()

    def _kill_processes(self):
        for machine in list(self.processes):
            self.kill_machine(machine)

    def _get_log_path(self, machine):
        return self._log_directory / f"{machine}.log"


def list_process_tree(process):
    """Return the psutil processes of the Popen `process` and its descendants."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        return [parent, *parent.children(recursive=True)]
    return []


def _get_machine(process_name):
    return next(machine for machine in (*CENTRES, *MATCHERS) if machine in process_name)
