"""A centre's management process: its servers, its matcher's process, the API and the jobs."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from functools import partial

from prometheus_client import CollectorRegistry, ProcessCollector
from threadpoolctl import threadpool_limits

from broker.runtime import Task, ThreadSupervisor
from cloud_matcher.audit_actions import AuditAction
from cloud_matcher.cache.galleries import GalleryManager
from cloud_matcher.cache.gallery_trainer import TrainerDependencies
from cloud_matcher.cache.management_galleries import ManagementGalleries
from cloud_matcher.cache.site import SiteCache
from cloud_matcher.db.connection import Database
from cloud_matcher.db.faces import FaceRepository
from cloud_matcher.db.leader_election import LeaderElection
from cloud_matcher.db.matchers import register_matcher, run_slot_heartbeat
from cloud_matcher.db.overrides import list_door_names
from cloud_matcher.db.recovery import is_under_review
from cloud_matcher.db.replicated import ReplicatedConfig
from cloud_matcher.door_server.handlers import DoorRequestHandlers
from cloud_matcher.door_server.offline_lists import OfflineListBuilder
from cloud_matcher.jobs.bundle_refit import BundleRefitJob
from cloud_matcher.jobs.overrides import OverrideJob
from cloud_matcher.jobs.restore_review import monitor_review
from cloud_matcher.jobs.retention import RetentionJob
from cloud_matcher.jobs.rollout import RolloutController
from cloud_matcher.jobs.webhook import WebhookSender
from cloud_matcher.matcher.override_relay import OverrideRelay
from cloud_matcher.matcher.restore_monitor import RestoreMonitor
from cloud_matcher.metrics import ReadinessChecks
from cloud_matcher.services.context import ModelContext, ServiceContext
from cloud_matcher.services.recovery.rollback_detection import recover_from_database_rollback
from cloud_matcher.services.training import create_registrar
from cloud_matcher.timeouts import DEFAULT_CENTRE_TIMEOUTS, CentreTimeouts
from infra.backup.copy_job import create_copy_monitor_tasks, run_copy_writer
from infra.backup.journal_file import read_journal_at_startup, run_journal_writer
from infra.backup.ownership import keep_journal_ownership
from infra.runtime.certificates import CertificateRenewer, run_renewals
from infra.runtime.disk_monitor import DiskMonitor
from infra.runtime.home_assistant import create_home_assistant_factory
from infra.runtime.matcher_factory import build_matcher_settings
from infra.runtime.matcher_process import MatcherConfig, MatcherLauncher, MatcherProcess
from infra.runtime.matcher_supervisor import MatcherSupervisor
from infra.runtime.relay import open_override_relay
from infra.runtime.web import create_web_tasks
from infra.servers.mosquitto import MosquittoConfig
from infra.servers.ports import require_free_port
from infra.servers.process import SUPERVISOR_THREAD_PREFIX
from infra.site.context import create_context
from infra.site.directory import Site
from infra.site.lock import lock_site
from infra.site.settings import SiteSettings
from model_registry.distribution.server import BundleServer

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.02
_SUBSCRIPTION_TIMEOUT_SECONDS = 5
_METADATA_RENEWAL_SECONDS = 3600


@contextmanager
def open_site_database(site: Site) -> Iterator[Database]:
    """Lock `site` against a second centre, and connect to its database."""
    with lock_site(site), site.open_database() as database:
        yield database


@contextmanager
def run_centre(
    site: Site,
    database: Database,
    stop: threading.Event,
    timeouts: CentreTimeouts = DEFAULT_CENTRE_TIMEOUTS,
    launch_matcher: MatcherLauncher = MatcherProcess,
) -> Iterator[None]:
    """Run the centre during the block. If a task fails, `stop` is set and the block raises."""
    settings, broker = site.settings, MosquittoConfig(site)
    context = create_context(site, database, "(centre)")
    recover_from_database_rollback(context, read_journal_at_startup(site))
    with keep_journal_ownership(site), ExitStack() as stack:
        # A refit should leave a core for decisions.
        stack.enter_context(threadpool_limits(1))
        database.listener.verify_notify_delivery()
        matcher_settings = build_matcher_settings(settings)
        ReplicatedConfig(database, site.keys).save_matcher_settings(matcher_settings)
        renewer = CertificateRenewer(timeouts.certificate_renewal_seconds)
        _start_broker(site, database, broker, stack)
        renewer.add_renewal(broker.write_files)

        # First, so that the two processes load the site at the same time.
        name = f"centre at {socket.gethostname()}:{settings.bundle_port}"
        matcher = MatcherSupervisor(
            launch_matcher,
            MatcherConfig(
                name=name, directory=site.directory, settings=settings, timeouts=timeouts
            ),
            lambda: database.is_unavailable,
            broker.block_door,
        )
        stop_tasks = threading.Event()  # shared, so that the two processes also stop together
        stack.enter_context(ThreadSupervisor([], stop.set, stop_tasks)).start_task(
            matcher.run, f"{SUPERVISOR_THREAD_PREFIX}the matcher"
        )

        cache = SiteCache(database, site.keys, matcher_settings, broker.update_acl)
        galleries = _create_galleries(site, database, cache)
        slot = stack.enter_context(
            register_matcher(database, f"management of the {name}", is_management=True)
        )
        relay = stack.enter_context(
            open_override_relay(site, slot.index, renewer, cache, matcher.is_answering)
        )
        checks, metrics = _create_checks(database, relay, matcher), CollectorRegistry()
        metrics.register(matcher)
        ProcessCollector(registry=metrics)
        disk_monitor = DiskMonitor(site, context)
        disk_monitor.register(checks, metrics)
        restore_monitor = RestoreMonitor(database, site.keys, cache)
        list_builder = OfflineListBuilder(database, site.keys, cache, galleries.find_face_matcher)
        door_server = stack.enter_context(
            _open_door_server(site, cache, list_builder, restore_monitor, renewer)
        )
        home_assistant = create_home_assistant_factory(site, context)
        leader_tasks = partial(
            _create_leader_tasks, site, context, galleries.manager, home_assistant, timeouts
        )
        tasks: list[Task] = [
            partial(cache.sync_access, lambda _: None),
            cache.sync_control_state,
            galleries.manager.run,
            partial(run_slot_heartbeat, database, slot, lambda: False),
            broker.maintain_acl,
            disk_monitor.run,
            restore_monitor.run,
            list_builder.source.run,
            door_server.serve_until,
            relay.run,
            *OverrideJob(context).tasks,
            *create_web_tasks(site, context, metrics, checks, stack, renewer),
            renewer.run,
            *create_copy_monitor_tasks(site, database, checks),
            LeaderElection(database, "rollouts and retention", name, leader_tasks, timeouts).run,
        ]
        _audit_start(context, settings)
        if is_under_review(database):
            log.warning(
                "No door opens until the restored site is shown to be current: doorward review"
            )
        stack.enter_context(ThreadSupervisor(tasks, stop.set, stop_tasks))
        _wait_until_answering(matcher, relay, stop)
        yield


def _start_broker(
    site: Site, database: Database, broker: MosquittoConfig, stack: ExitStack
) -> None:
    broker.update_acl(door.id for door in list_door_names(database))
    broker.write_files()
    if not site.settings.broker.host:
        stack.enter_context(broker.run_broker())


def _create_galleries(site: Site, database: Database, cache: SiteCache) -> ManagementGalleries:
    dependencies = TrainerDependencies(
        partial(ReplicatedConfig(database, site.keys).replicate_bundle, site.registry),
        FaceRepository(database, site.keys),
        site.settings.recognition.stranger_rate,
    )
    return ManagementGalleries(database, dependencies, cache)


def _create_checks(
    database: Database, relay: OverrideRelay, matcher: MatcherSupervisor
) -> ReadinessChecks:
    """Return checks that hold in both processes. Those of an absent matcher alone are false."""

    def check_matcher(name: str, *, if_absent: bool) -> bool:
        return matcher.get_checks().get(name, if_absent)

    own_checks: dict[str, Callable[[], bool]] = {
        "database": lambda: not database.is_unavailable,
        "database_writable": lambda: not database.is_rejecting_writes,
        "broker": relay.client.ready.is_set,
    }

    def check_both(name: str) -> bool:
        return own_checks[name]() and check_matcher(name, if_absent=True)

    return ReadinessChecks(
        {name: partial(check_both, name) for name in own_checks}
        | {name: partial(check_matcher, name, if_absent=False) for name in ("model", "answering")}
    )


def _wait_until_answering(
    matcher: MatcherSupervisor, relay: OverrideRelay, stop: threading.Event
) -> None:
    """Wait for the matcher to load, but only briefly for a broker that may be down."""
    while not (matcher.start_settled.wait(_POLL_SECONDS) or stop.is_set()):
        pass
    deadline = time.monotonic() + _SUBSCRIPTION_TIMEOUT_SECONDS
    while not (matcher.is_answering() and relay.client.ready.is_set()):
        if stop.wait(_POLL_SECONDS) or time.monotonic() > deadline:
            return


def _create_leader_tasks(
    site: Site,
    context: ModelContext,
    galleries: GalleryManager,
    create_home_assistant_tasks: Callable[[], list[Task]],
    timeouts: CentreTimeouts,
) -> list[Task]:
    retention = site.settings.retention
    retention_job = RetentionJob(
        context,
        timedelta(hours=retention.snapshot_hours),
        timedelta(days=retention.records_days),
        timedelta(days=retention.expired_days),
    )
    renew_metadata = site.registry.repository.renew_metadata
    return [
        RolloutController(context, create_registrar(context), galleries, timeouts).run,
        BundleRefitJob(context, create_registrar(context)).run,
        WebhookSender(context.database, site.keys, site.settings.alarms.webhook).run,
        *create_home_assistant_tasks(),
        partial(run_journal_writer, site, context),
        partial(run_renewals, [renew_metadata], _METADATA_RENEWAL_SECONDS, run_at_start=True),
        *([partial(run_copy_writer, site, context.database)] if site.has_external_journal else []),
        retention_job.run,
        partial(monitor_review, context),
    ]


@contextmanager
def _open_door_server(
    site: Site,
    cache: SiteCache,
    list_builder: OfflineListBuilder,
    restore_monitor: RestoreMonitor,
    renewer: CertificateRenewer,
) -> Iterator[BundleServer]:
    handlers = DoorRequestHandlers(
        cache,
        restore_monitor,
        list_builder,
        site.authority.renew_client_certificate,
    )
    address = (site.settings.listen_address, site.settings.bundle_port)
    require_free_port(*address, "bundle_port in site.toml")
    site.registry.repository.renew_metadata()
    issue = partial(site.authority.issue_server_identity, "bundles", [site.settings.host])
    server = BundleServer(
        address,
        renewer.create_tls_context(issue, is_server=True),
        site.registry.repository.directory,
        handlers.authorise_door,
        {"passes": handlers.handle_offline_list, "certificate": handlers.handle_certificate},
    )
    with server:
        yield server


def _audit_start(context: ServiceContext, settings: SiteSettings) -> None:
    """Record `settings` as they take effect, since edits to site.toml are not audited."""
    details = settings.model_dump(
        include={"time_zone", "offline_hours", "recognition", "api", "retention"}
    )
    bridge = settings.home_assistant
    with context.begin_transaction() as transaction:
        transaction.add_audit_entry(
            AuditAction.CENTRE_START,
            **details,
            webhook=bool(settings.alarms.webhook),
            home_assistant=bridge and bridge.model_dump(include={"host", "names", "unlock"}),
        )
