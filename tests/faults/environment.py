"""A site of real processes on loopback, with a FaultyTcpProxy on each connection."""

import time
import tomllib
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

import httpx
import pytest
import tomli_w

from broker import mosquitto
from cloud_matcher.enrolment.files import PhotoFile
from cloud_matcher.recognition.pipelines import SFACE
from cloud_matcher.services import access_rules, credentials, doors, enrolment, people
from cloud_matcher.training.downloads import ModelFiles
from infra.demo import scenario
from infra.demo.runner import create_loopback_settings
from infra.servers.mosquitto import MosquittoConfig
from infra.servers.ports import find_free_ports
from infra.servers.postgres import run_postgres
from infra.site.context import create_context
from infra.site.creation import create_site
from infra.site.directory import SETTINGS_FILE, Site
from infra.site.matcher_files import MatcherFile
from tests.faults import replay_injector
from tests.faults.disk import CentreDisk
from tests.faults.processes import CentreProcess, DoorwardProcess, FaultableProcess
from tests.faults.records import AuditEntry, Event, SiteRecord
from tests.faults.workloads import STRANGER, CardWorkload, FaceWorkload
from tests.harness.data import get_model_directory
from tests.harness.fakes.tcp_proxy import FaultyTcpProxy
from tests.harness.postgres import execute_sql
from tests.harness.waiting import wait_until

TOGGLED_PERSON = "On and off"
_ENROLLED_COUNT = 8
_SELECT_EVENTS = """
SELECT replace(events.id::text, '-', ''), extract(epoch FROM occurred_at)::float, kind, reason,
    granted, unlocked, people.name, latency_ms
FROM events JOIN doors ON doors.id = door_id LEFT JOIN people ON people.id = person_id
WHERE doors.name = %s ORDER BY position
"""
_SELECT_AUDIT_ENTRIES = """
SELECT action, people.name, extract(epoch FROM at)::float
FROM audit LEFT JOIN people ON people.id = person_id
"""


class FaultEnvironment(ExitStack):
    def __init__(self, directory, *, mounts_disk=False):
        super().__init__()
        self.directory, self.proxies, self.record = directory, {}, SiteRecord()
        self.disk = CentreDisk(directory / "disk", is_mounted=mounts_disk)
        self.backup_directory = directory / "safe"

    def __enter__(self):
        try:
            self._start_servers()
            self._add_people()
            self._start_matchers()
            self._start_doors()
        except BaseException:
            self.close()
            raise
        return self

    def wait_until_ready(self):
        def is_ready(port):
            with suppress(httpx.HTTPError):
                return httpx.get(f"http://127.0.0.1:{port}/readyz", trust_env=False).is_success

        # Twice, because a matcher detects a fault only after a delay.
        for _ in range(2):
            time.sleep(0.15)
            wait_until(lambda: all(map(is_ready, self._monitors)), 90)

    def load_records(self):
        """Return `record`, with the events and audit entries that the database now holds."""
        door_records = [
            replace(door, stored=self._load_events(door.name)) for door in self.record.doors
        ]
        entries = [AuditEntry(*row) for row in execute_sql(self.site, _SELECT_AUDIT_ENTRIES)]
        return replace(self.record, doors=door_records, audit_entries=entries)

    def route_centre_through_proxies(self):
        """Edit site.toml so that the centre and the commands use the drill's servers."""
        path = self.site.directory / SETTINGS_FILE
        path.write_text(tomli_w.dumps(tomllib.loads(path.read_text()) | self._centre_settings))

    def _load_events(self, door_name):
        return [Event(*row) for row in execute_sql(self.site, _SELECT_EVENTS, door_name)]

    def _start_servers(self):
        files = ModelFiles(self.directory, get_model_directory())
        self.enter_context(self.disk)
        self.backup_directory.mkdir()
        journal = str(self.backup_directory / "doorward.journal")
        settings = create_loopback_settings().model_copy(update={"journal": journal})
        self.site = site = create_site(
            self.disk.directory / "site", settings, SFACE, files, liveness=False
        )
        self.postgres = self.enter_context(FaultableProcess(partial(run_postgres, site)))
        self.context = create_context(site, self.enter_context(site.open_database()), "(drill)")

        access_rules.add_zone(self.context, "Vault", anti_passback_hours=1)
        access_rules.add_rule(self.context, "Staff", "Vault")
        self._broker_config = MosquittoConfig(site)
        self._broker_config.path = self.directory / "mosquitto"
        self._broker_config.write_files()
        self.broker = self.enter_context(FaultableProcess(self._broker_config.run_broker))
        self.injector = replay_injector.ReplayInjector(site)
        self.injector.connection.open()
        self.enter_context(closing(self.injector.connection))

    def _add_people(self):
        demo_scenario = scenario.build_scenario()
        enrolled = dict(list(demo_scenario.enrolment.items())[:_ENROLLED_COUNT])
        for name, photos in enrolled.items():
            enrolment.enrol_from_files(
                self.context, {"name": name}, "Drill", list(map(PhotoFile.from_path, photos[:4]))
            )
        self.faces = [visit for visit in demo_scenario.visits if visit.name in enrolled] * 3
        self.faces += [visit for visit in demo_scenario.visits if not visit.is_enrolled]

        # A matcher that trusted its skewed wall clock would grant these two access.
        now, half_an_hour = datetime.now(UTC), timedelta(minutes=30)
        invalid_people = {
            "Expired": {"valid_until": (now - half_an_hour).isoformat()},
            "Not yet valid": {"valid_from": (now + 4 * half_an_hour).isoformat()},
        }
        entitled = {name: {} for name in (TOGGLED_PERSON, *(f"Holder {n}" for n in range(4)))}
        self.holders = [(STRANGER, "999", False)]
        for card, (name, details) in enumerate((entitled | invalid_people).items(), 1):
            people.add_person(self.context, {"name": name, "groups": ["Staff"], **details})
            credentials.add_card(self.context, name, str(card))
            self.holders += [(name, card, name in entitled)] * (3 if name == TOGGLED_PERSON else 1)

    def _start_matchers(self):
        settings = self.site.settings
        self._monitors = [settings.api.port, *find_free_ports(1)]
        port, url = self._add_proxies("centre")
        self._centre_settings = {
            "broker": {"host": "127.0.0.1", "port": port},
            "database": {"url": url},
        }
        self.route_centre_through_proxies()
        centre = CentreProcess(self.directory / "centre", "centre", "--site", self.site.directory)
        self.matchers = {"centre": self.enter_context(centre)}
        wait_until(lambda: execute_sql(self.site, "SELECT 1 FROM matchers"), 90)

        port, url = self._add_proxies("matcher")
        file = MatcherFile.from_site(Site(self.site.directory), "127.0.0.1")
        path = self.directory / "site.matcher"
        path.write_text(
            file.model_copy(update={"broker_port": port, "database_url": url}).to_toml()
        )
        arguments = ("matcher", "run", path, "--monitor", f"127.0.0.1:{self._monitors[1]}")
        self.matchers["matcher"] = self.enter_context(
            DoorwardProcess(self.directory / "matcher", *arguments)
        )
        self.wait_until_ready()

    def _add_proxies(self, name):
        settings = self.site.settings
        broker = self.enter_context(FaultyTcpProxy(settings.broker.port))
        database = self.enter_context(FaultyTcpProxy(settings.database.port))
        self.proxies |= {f"{name} to broker": [broker], f"{name} to Postgres": [database]}
        direct_port = f":{settings.database.port}/"
        return broker.port, self.site.database_url.replace(direct_port, f":{database.port}/")

    def _start_doors(self):
        site_arguments = (self.directory, self.site, self.context)
        planned = [
            FaceWorkload(*site_arguments, "lobby", offline="faces"),
            CardWorkload(*site_arguments, "garage"),
            CardWorkload(*site_arguments, "office", offline="locked"),
            CardWorkload(*site_arguments, "vault", zone="Vault"),
        ]
        self.workloads = [self.enter_context(workload) for workload in planned]
        self.record.doors = [workload.record for workload in self.workloads]
        with pytest.MonkeyPatch.context() as patch:
            original, rights = (
                mosquitto.build_acl,
                f"\nuser {replay_injector.CLIENT_NAME}\ntopic readwrite #\n",
            )
            patch.setattr(mosquitto, "build_acl", lambda *arguments: original(*arguments) + rights)
            self._broker_config.update_acl(door.id for door in doors.list_doors(self.context))
        for workload in self.workloads:
            workload.wait_until_up()
        wait_until(lambda: all(door.online for door in doors.list_doors(self.context)), 90)
        wait_until(lambda: execute_sql(self.site, "SELECT 1 FROM running_bundles"), 90)
