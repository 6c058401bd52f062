import gc
import os
import shutil
import socket
import sys
import tempfile
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import cv2
import pytest
from hypothesis import settings

from cloud_matcher.enrolment.photos import read_photo
from cloud_matcher.recognition.pipelines import PIPELINES
from cloud_matcher.services import credentials
from cloud_matcher.training.builder import build_bundle, needs_basis, replace_basis
from cloud_matcher.training.downloads import ModelFiles
from infra.cache import get_cache_directory
from infra.demo.scenario import find_orl_photos
from infra.servers import ports
from model_registry.bundle import Bundle
from model_registry.model import FaceModel
from tests.harness.cache import RUN_DIRECTORY_VARIABLE, get_run_directory, install_caches
from tests.harness.data import get_model_directory, require_shared_path
from tests.harness.fakes.gpio import FakeRaspberryPi
from tests.harness.fork_server import start_fork_server
from tests.harness.processes import DOORWARD_COMMAND
from tests.harness.scenes import fit_walker_gallery, load_liveness_bundle
from tests.harness.site import SiteHarness

# Collected only when named, by `make compatibility`, which first installs the peers.
collect_ignore = ["compatibility"]

# Slowest first. Workers take whole files in this order, so none ends the run with a slow one.
SLOW_FILES = (
    "test_drill",
    "test_managed_database",
    "test_rollouts",
    "test_camera_scenes",
    "test_recorded_video",
    "test_site_cli",
    "test_console",
    "test_backup",
    "test_registry",
    "test_demo",
    "test_evaluate",
    "test_promises_faces",
    "test_distribution",
    "test_pipelines",
    "test_rtsp",
    "test_offline",
    "test_access_rules",
    "test_overrides",
    "test_delays_and_overload",
    "test_sessions",
    "test_multiple_matchers",
    "test_promises",
    "test_staff_import_access",
    "test_osdp",
    "test_hardware",
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    gc.set_threshold(50_000)  # as in `doorward` itself
    stack = ExitStack()
    config.add_cleanup(stack.close)
    monkeypatch = stack.enter_context(pytest.MonkeyPatch.context())
    if worker := getattr(config, "workerinput", None):
        # Disjoint ranges, so that no worker takes the ports of another's stopped site.
        worker_index = int(worker["workerid"].removeprefix("gw"))
        first_index = len(ports._PORTS) * worker_index // worker["workercount"]
        monkeypatch.setattr(ports, "_port_counter", count(first_index))
    else:
        run_directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="doorward-tests-"))
        monkeypatch.setenv(RUN_DIRECTORY_VARIABLE, run_directory)
        stack.enter_context(start_fork_server(Path(run_directory)))
    monkeypatch.setattr(sys, "executable", str(get_run_directory() / "python"))
    DOORWARD_COMMAND[0] = sys.executable
    install_caches(monkeypatch)
    # No test may depend on how full this machine's disk is. The fork server does the same.
    monkeypatch.setattr("infra.runtime.disk_monitor.measure_free_bytes", lambda _: 10**12)


def pytest_collection_modifyitems(items):
    ranks = {name: rank for rank, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))


def pytest_collection_finish():
    # Fake relays, proxies and doors run in this process, and miss their deadlines while a full
    # collection walks every module that the tests have imported.
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def orl():
    """ORL photos by subject number."""
    return {int(name.split()[1]): photos for name, photos in find_orl_photos().items()}


@pytest.fixture(scope="session")
def models(tmp_path_factory, orl):
    """Each pipeline's model, without liveness. Bases are fitted on subjects 20 to 40."""
    files = ModelFiles(tmp_path_factory.mktemp("cache"), get_model_directory())
    faces = {
        str(n): [cv2.resize(read_photo(p), (112, 112)) for p in orl[n]] for n in orl if n >= 20
    }
    loaded = {}
    for name, pipeline in PIPELINES.items():
        bundle = Bundle(build_bundle(pipeline, files, liveness=False))
        if needs_basis(bundle.manifest, pipeline, len(faces)):
            bundle = Bundle(replace_basis(bundle, faces))
        loaded[name] = FaceModel.load(bundle)
    return loaded


@pytest.fixture(scope="session")
def sface(models):
    return models["sface"]


@pytest.fixture(scope="session")
def walker_site():
    """The default model with liveness, and a gallery of the ChokePoint walkers except 0018."""
    return fit_walker_gallery(load_liveness_bundle(), excluded={"0018"})


@pytest.fixture
def raspberry_pi(tmp_path, monkeypatch):
    return FakeRaspberryPi(tmp_path / "raspberry-pi", monkeypatch)


@pytest.fixture(scope="module")
def enrolled_site(tmp_path_factory, orl):
    """An sface site with liveness off. Subjects 5 and 6 are enrolled from three photos each.

    It runs its own Postgres, whose files tests search and whose process they kill.
    """
    directory = tmp_path_factory.mktemp("building")
    with SiteHarness(directory, own_postgres=True) as running:
        running.enrol_people({f"Subject {number}": orl[number][:3] for number in (5, 6)})
        yield running
        assert not running.failed.is_set()


@pytest.fixture(scope="module")
def liveness_site(tmp_path_factory):
    """A site with the default settings, where the NUAA subjects are enrolled."""
    people = {
        path.name: sorted(path.iterdir())[:3]
        for path in require_shared_path("data/nuaa/enrol").iterdir()
    }
    with SiteHarness(
        tmp_path_factory.mktemp("live"), require_shared_path("models"), liveness=True
    ) as running:
        running.enrol_people(people)
        yield running


@pytest.fixture
def door(enrolled_site):
    with enrolled_site.add_door().run_controller() as controlled:
        yield controlled


@pytest.fixture
def genuine_photo(orl):
    """A photo of subject 5 that was not enrolled."""
    return orl[5][4]


@pytest.fixture
def impostor_photo(orl):
    return orl[12][0]


@pytest.fixture
def no_network_env(tmp_path):
    """An environment with no downloaded model, in which every download is refused on loopback."""
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "programs").symlink_to(get_cache_directory() / "programs")
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        yield os.environ | {
            "https_proxy": proxy,
            "no_proxy": "",
            "DOORWARD_CACHE": str(tmp_path / "cache"),
        }


@pytest.fixture(scope="module")
def empty_site(tmp_path_factory):
    """An empty site in Berlin for one module, which may lock it down and change its rules."""
    directory = tmp_path_factory.mktemp("office")
    with SiteHarness(directory, time_zone="Europe/Berlin") as running:
        yield running
        assert not running.failed.is_set()


@pytest.fixture(scope="module")
def cardholder_id(empty_site, orl):
    """The id of a person in `empty_site` with subject 5's face, card 12:345 and PIN 2580."""
    [person_id] = empty_site.enrol_people({"Ada": orl[5][:3]}).values()
    credentials.add_card(empty_site.context, person_id, "12:345")
    credentials.set_pin(empty_site.context, person_id, "2580")
    empty_site.wait_for_cache_sync()
    return person_id


@pytest.fixture
def import_staff_list(empty_site, orl, tmp_path):
    """A function that imports `text`, with two photos per (directory name, ORL subject) pair."""

    def run(text, photos=(), *options, succeeds=True):
        (tmp_path / "staff.csv").write_text(text)
        (tmp_path / "photos").mkdir(exist_ok=True)
        for directory_name, subject in photos:
            (tmp_path / "photos" / directory_name).mkdir(exist_ok=True)
            for photo in orl[subject][:2]:
                shutil.copy(photo, tmp_path / "photos" / directory_name / f"{subject}-{photo.name}")
        arguments = ("people", "import", tmp_path / "staff.csv", tmp_path / "photos", *options)
        return empty_site.invoke_cli(*arguments, succeeds=succeeds)

    yield run
    empty_site.execute_sql("DELETE FROM people")
    empty_site.execute_sql("DELETE FROM leavers")
