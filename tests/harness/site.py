"""A real site for tests: a database, and the centre with its Mosquitto, in this process."""

import itertools
import os
import queue
import threading
from contextlib import ExitStack, closing, contextmanager, suppress

import psycopg
from typer.testing import CliRunner

from broker import vectors
from broker.messages import AccessRequest
from broker.mqtt_client import BrokerAddress, MqttClient
from cloud_matcher.db.access import load_cardholders, load_door_policies
from cloud_matcher.db.models import get_site_model
from cloud_matcher.enrolment.files import PhotoFile
from cloud_matcher.enrolment.photos import align_crop, crop_subject, read_photo
from cloud_matcher.errors import CentreError
from cloud_matcher.services import credentials, enrolment, people
from cloud_matcher.timeouts import DEFAULT_CENTRE_TIMEOUTS, CentreTimeouts
from cloud_matcher.training.builder import needs_basis
from cloud_matcher.training.downloads import ModelFiles
from infra.cli.main import app
from infra.demo.runner import create_loopback_settings
from infra.errors import SiteError
from infra.runtime.centre import open_site_database, run_centre
from infra.site.context import create_context, provision_door
from infra.site.creation import create_site
from infra.site.directory import Site
from infra.site.pipeline import resolve_pipeline
from infra.site.settings import DatabaseSettings, RecognitionSettings
from model_registry.errors import ModelError
from model_registry.model import FaceModel
from tests.harness.data import get_model_directory
from tests.harness.door import DoorHarness
from tests.harness.matcher_thread import ThreadLauncher
from tests.harness.postgres import create_database, execute_sql
from tests.harness.waiting import wait_until

_VOLATILE_TABLES = (
    "door_status",
    "webhook_calls",
    "matchers",
    "leases",
    "bundle_copies",
    "copy_changes",
    "copy_state",
)
_SELECT_ROWS = "SELECT * FROM {} AS t ORDER BY t::text"
_numbers = itertools.count(1)
# Above every number that a test writes out, since how far `_numbers` has got depends on test order.
_FIRST_CARD_NUMBER = 900_000_000


class SiteHarness(ExitStack):
    """A site in `directory`/site. Entering opens its database and, if `runs_centre`, its centre.

    Its database is in the shared cluster, unless `settings` names one, or `own_postgres` is true:
    the site then runs its own server, as it does by default in production.
    """

    def __init__(
        self,
        directory,
        model_directory=None,
        pipeline=None,
        embedder=None,
        liveness=False,
        own_postgres=False,
        runs_centre=True,
        **settings,
    ):
        files = ModelFiles(cache=directory, directory=model_directory or get_model_directory())
        settings["recognition"] = RecognitionSettings(models=str(files.directory))
        if not own_postgres and "database" not in settings:
            settings["database"] = DatabaseSettings(url=create_database())
        site = create_site(
            directory / "site",
            create_loopback_settings().model_copy(update=settings),
            resolve_pipeline(pipeline, embedder),
            files,
            liveness=liveness,
        )
        self._initialise(site, runs_centre)

    @classmethod
    def from_directory(cls, directory, runs_centre=True):
        """Return a harness for the existing site in `directory`."""
        harness = cls.__new__(cls)
        harness._initialise(Site(directory), runs_centre)
        return harness

    def _initialise(self, site, runs_centre):
        super().__init__()
        self.site = site
        self.failed = threading.Event()
        self._runs_centre, self._models = runs_centre, {}

    @property
    def version(self):
        return get_site_model(self.database).version

    @property
    def model(self):
        return self.load_model(self.version)

    @property
    def face_matcher(self):
        return wait_until(lambda: self.centre.galleries.find_face_matcher(self.version))

    def load_model(self, version):
        if version not in self._models:
            self._models[version] = FaceModel.load(self.site.registry.load_bundle(version))
        return self._models[version]

    def __enter__(self):
        self.database = self.enter_context(open_site_database(self.site))
        self.context = create_context(self.site, self.database, "Tester")
        self._centre_stack = self.enter_context(ExitStack())
        if self._runs_centre:
            self.start_centre()
        return self

    def start_centre(self, timeouts=DEFAULT_CENTRE_TIMEOUTS):
        """Start the centre, with its matcher on a thread. `centre` is that `MatcherApp`."""
        launcher = ThreadLauncher(self.database)
        self._centre_stack.enter_context(
            run_centre(self.site, self.database, self.failed, timeouts, launcher)
        )
        self.centre = launcher.app
        self.cache = self.centre.cache

    def stop_centre(self):
        """Stop the broker, the matcher and the HTTP servers. Postgres keeps running."""
        self._centre_stack.close()

    @contextmanager
    def override_timeouts(self, **timeouts):
        """Restart the centre with these `CentreTimeouts` fields for the duration of the block."""
        self.stop_centre()
        self.start_centre(CentreTimeouts(**timeouts))
        try:
            yield
        finally:
            self.stop_centre()
            self.start_centre()

    def execute_sql(self, statement, *values):
        return execute_sql(self.site, statement, *values)

    def dump_tables(self):
        """Return each table's rows as text, except for the tables that a running site writes."""
        with psycopg.connect(self.site.database_url, autocommit=True) as connection:
            tables = connection.execute(
                "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
            ).fetchall()
            return {
                table: repr(connection.execute(_SELECT_ROWS.format(table)).fetchall())
                for (table,) in tables
                if table not in _VOLATILE_TABLES
            }

    def database_contains(self, text):
        return any(text in rows for rows in self.dump_tables().values())

    def wait_for_cache_sync(self):
        """Wait until the centre's cache reflects every committed change."""
        zone = self.site.settings.zone_info
        wait_until(
            lambda: (
                self.cache.cardholders == load_cardholders(self.database)
                and self.cache.doors == load_door_policies(self.database, zone)
            )
        )

    def enrol_people(self, photos_by_name, **details):
        ids = {
            name: enrolment.enrol_from_files(
                self.context,
                {"name": name, **details},
                "test",
                list(map(PhotoFile.from_path, photos)),
            ).id
            for name, photos in photos_by_name.items()
        }
        wait_until(lambda: self._is_fitted_to(set(ids.values())))
        return ids

    def _is_fitted_to(self, person_ids):
        with suppress(ModelError):
            entry, gallery = self.context.get_current_model(), self.face_matcher.gallery
            return (
                person_ids <= set(gallery.people)
                and not needs_basis(
                    entry.manifest, gallery.pipeline, len(gallery.people), len(entry.fitted_on)
                )
                and entry.version == self.version
            )

    def issue_card(self, name=None, **details):
        """Add a person with a card and no face; return their id and the card number."""
        number = str(_FIRST_CARD_NUMBER + next(_numbers))
        person = people.add_person(self.context, {"name": name or f"Holder {number}", **details})
        credentials.add_card(self.context, person.id, number)
        if self._runs_centre:
            self.wait_for_cache_sync()
        return person.id, number

    def invoke_cli(self, *arguments, succeeds=True, stdin=None):
        """Run a `doorward` command in this process, assert its status, and return its output."""
        command_line = [*map(str, arguments), "--site", str(self.site.directory)]
        result = CliRunner().invoke(app, command_line, input=stdin)
        if not isinstance(
            result.exception, SystemExit | CentreError | ModelError | SiteError | None
        ):
            raise result.exception
        assert (result.exit_code == 0) == succeeds, f"{result.output}{result.exception}"
        return result.stdout if succeeds else f"{result.output}{result.exception}"

    def extract_vector(self, photo, model=None):
        model = model or self.model
        crop = crop_subject(model.detector, read_photo(photo))
        return model.extractor.extract_features(align_crop(model.detector, crop).aligned)

    def build_request(self, *photos, version=None, **overrides):
        """Return a packed face request of three frames. A single photo is repeated."""
        model = self.load_model(version or self.version)
        fields = {
            "nonce": os.urandom(16),
            "bundle": model.version,
            "feature_space": model.manifest.feature_space,
            "vectors": [
                vectors.encode_vector(self.extract_vector(photo, model)) for photo in photos
            ]
            * (3 // len(photos)),
            "live": False,
        }
        return AccessRequest(**fields | overrides).pack()

    def add_door(self, settings=None, **setup):
        path = self.site.directory.parent / f"door-{next(_numbers)}.door"
        provision_door(self.context, {"name": path.stem, **setup}, settings or {}, path)
        door = DoorHarness(self, path)
        if self._runs_centre:
            wait_until(lambda: door.id in (self.site.directory / "broker/acl").read_text())
            wait_until(lambda: door.id in self.cache.codecs)
        return door

    @contextmanager
    def connect_client(self, credentials, topics=(), name="test"):
        """Yield an MQTT client, and a queue of the (topic, payload) pairs that it receives."""
        received = queue.SimpleQueue()
        endpoint = BrokerAddress(
            "127.0.0.1", self.site.settings.broker.port, credentials.create_client_context()
        )
        connection = MqttClient(
            endpoint, name, topics or ["none"], lambda *message: received.put(message)
        )
        connection.open()
        with closing(connection):
            wait_until(lambda: connection.ready.is_set() or connection.error_message)
            yield connection, received
