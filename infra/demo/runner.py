"""Creates the demo's site, plays its visits, and shuts it down."""

import secrets
import tempfile
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import cv2

from cloud_matcher.access.enums import Role
from cloud_matcher.db.events import StoredEvent, follow_events
from cloud_matcher.enrolment.files import PhotoFile
from cloud_matcher.recognition.pipelines import FUSION, SFACE, Pipeline, get_pipeline
from cloud_matcher.services import enrolment, operators, sessions
from cloud_matcher.training.builder import validate_model_files
from cloud_matcher.training.downloads import ModelFiles
from infra.cache import get_cache_directory
from infra.demo import scenario
from infra.demo.camera import RenderedCamera
from infra.demo.display import DemoDisplay
from infra.demo.results import DemoResults
from infra.demo.rollout import get_initial_pipeline, run_demo_rollout
from infra.demo.simulated_door import DemoDoor
from infra.runtime.centre import open_site_database, run_centre
from infra.servers.ports import find_free_ports
from infra.site.context import create_context
from infra.site.creation import create_site
from infra.site.settings import ApiSettings, BrokerSettings, DatabaseSettings, SiteSettings
from model_registry.errors import ModelError

_DOOR_NAMES = ("Front door", "Laboratory", "Loading bay")
_CONSENT = "Demo only: a subject of the public ORL research set"
_DWELL_SECONDS = 0.6


def create_loopback_settings() -> SiteSettings:
    """Return settings for a new site on 127.0.0.1, with ports that are currently free."""
    bundle_port, broker_port, database_port, api_port = find_free_ports(4)
    return SiteSettings(
        id=secrets.token_hex(8),
        host="127.0.0.1",
        bundle_port=bundle_port,
        broker=BrokerSettings(port=broker_port),
        database=DatabaseSettings(port=database_port),
        api=ApiSettings(port=api_port),
    )


def run_demo(
    pipeline: str | None,
    models: Path | None,
    display: DemoDisplay,
    stop: threading.Event,
    *,
    skip_delays: bool,
    with_rollout: bool,
    repeat: bool,
) -> DemoResults:
    cv2.setNumThreads(1)
    demo_scenario = scenario.build_scenario()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="doorward-demo-")))
        model_files = ModelFiles(get_cache_directory() / "models", models)
        target_pipeline = _select_pipeline(pipeline, model_files, display)
        initial_pipeline = (
            get_initial_pipeline(target_pipeline) if with_rollout else target_pipeline
        )
        site = create_site(
            directory, create_loopback_settings(), initial_pipeline, model_files, liveness=False
        )
        display.print_note(
            "Liveness is off, because these visitors are still photos. Real sites have it on."
        )
        display.print_note(
            f"Starting Postgres and Mosquitto, and enrolling {len(demo_scenario.enrolment)} people."
        )
        database = stack.enter_context(open_site_database(site))
        context = create_context(site, database, "(demo)", models)
        doors = {
            name: DemoDoor(
                site, context, name, stack.enter_context(RenderedCamera()), initial_pipeline.name
            )
            for name in _DOOR_NAMES
        }
        executor = stack.enter_context(ThreadPoolExecutor(len(_DOOR_NAMES) + 1, "demo"))
        for future in [
            executor.submit(
                enrolment.enrol_from_files,
                context,
                {"name": name},
                _CONSENT,
                list(map(PhotoFile.from_path, photos)),
            )
            for name, photos in demo_scenario.enrolment.items()
        ]:
            future.result()

        operator = operators.add_operator(context, "Demo", Role.ADMINISTRATOR)
        link = sessions.create_invitation(context, operator.id).format_link(site.settings.api_url)
        finished, rollout_done, rollout_stage = threading.Event(), threading.Event(), None
        stack.callback(finished.set)
        event_follower = executor.submit(
            _collect_events, follow_events(database, 0, finished), doors, display
        )
        with run_centre(site, database, stop), display.show_live_status(list(doors.values())):
            display.print_note(
                f"\nThe console is at {site.settings.api_url}. Sign in once with\n{link}\n"
            )
            visits_by_door = zip(
                doors.values(),
                scenario.distribute_visits(demo_scenario.visits, len(_DOOR_NAMES)),
                strict=True,
            )
            dwell_seconds = 0 if skip_delays else _DWELL_SECONDS
            players = [
                executor.submit(
                    door.play_visits, visits, dwell_seconds, rollout_done, stop, repeat=repeat
                )
                for door, visits in visits_by_door
            ]
            try:
                if with_rollout:
                    rollout_stage = run_demo_rollout(
                        context, target_pipeline, list(doors.values()), display, stop
                    )
            except BaseException:
                stop.set()
                raise
            rollout_done.set()
            if repeat:
                display.print_note(f"Visitors keep coming until Ctrl-C. The console: {link}")
            for player in players:
                player.result()
        finished.set()
        event_follower.result()
        return DemoResults.from_doors(
            context.get_current_model().manifest.pipeline, list(doors.values()), rollout_stage
        )


def _select_pipeline(name: str | None, model_files: ModelFiles, display: DemoDisplay) -> Pipeline:
    """Return the pipeline `name`. The default falls back if its model files are unavailable."""
    pipeline = get_pipeline(name) if name else SFACE
    try:
        validate_model_files(pipeline, model_files)
    except ModelError as error:
        if name or model_files.directory:
            raise
        display.print_note(f"Running {FUSION.name} instead of {SFACE.name}: {error}.")
        return FUSION
    return pipeline


def _collect_events(
    events: Iterable[StoredEvent], doors: Mapping[str, DemoDoor], display: DemoDisplay
) -> None:
    for event in events:
        display.print_event(event, doors[event.door])
        doors[event.door].events.append(event)
