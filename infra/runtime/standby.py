"""Starting a centre while Postgres is unavailable: it stands by, and serves only overrides."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from broker.runtime import ThreadSupervisor
from broker.topics import MAX_MATCHERS
from cloud_matcher.db.connection import Database, UnavailableDatabase
from cloud_matcher.db.replicated import ReplicatedConfig
from cloud_matcher.errors import DatabaseError
from cloud_matcher.metrics import ReadinessChecks
from cloud_matcher.services.overrides import commit_pending_overrides
from cloud_matcher.services.recovery.rollback_detection import recover_from_database_rollback
from cloud_matcher.timeouts import DEFAULT_CENTRE_TIMEOUTS, CentreTimeouts
from infra.backup.journal_file import read_journal_at_startup
from infra.backup.override_mirror import run_override_mirror
from infra.errors import AlreadyRunningError, DamagedDatabaseError, SiteError
from infra.runtime.centre import open_site_database, run_centre
from infra.runtime.certificates import CertificateRenewer
from infra.runtime.matcher_factory import build_matcher_settings
from infra.runtime.matcher_process import MatcherLauncher, MatcherProcess
from infra.runtime.relay import open_override_relay
from infra.runtime.web import create_standby_web_task
from infra.servers.mosquitto import MosquittoConfig
from infra.site.context import create_context, open_override_store
from infra.site.directory import Site

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2


@contextmanager
def run_centre_or_standby(
    site: Site,
    stop: threading.Event,
    timeouts: CentreTimeouts = DEFAULT_CENTRE_TIMEOUTS,
    launch_matcher: MatcherLauncher = MatcherProcess,
) -> Iterator[None]:
    """Stand by until Postgres takes writes or `stop` is set. Then run the centre during the block.

    Raises the error instead if the site needs a restore, or has no door to lock down.
    """
    with run_override_mirror(site), ExitStack() as centre, ExitStack() as standby:
        is_standing_by = False
        while not stop.is_set():
            with ExitStack() as attempt:
                caught: tuple[type[Exception], ...] = (DatabaseError, SiteError)
                try:
                    database = attempt.enter_context(open_site_database(site))
                    caught = (DatabaseError,)
                    if is_standing_by:
                        _prepare_to_leave_standby(site, database)
                        standby.close()
                        is_standing_by = False
                    attempt.enter_context(
                        run_centre(site, database, stop, timeouts, launch_matcher)
                    )
                except caught as error:
                    is_duplicate = isinstance(error, AlreadyRunningError) and not is_standing_by
                    is_fatal = is_duplicate or isinstance(error, DamagedDatabaseError)
                    if is_fatal or not open_override_store(site).site_names.read().doors:
                        raise
                    if not is_standing_by:
                        log.warning("Serving only lockdowns and suspensions, because %s", error)
                else:
                    centre.push(attempt.pop_all())
                    break
            if not is_standing_by:
                standby.enter_context(run_standby(site, stop, timeouts))
                is_standing_by = True
            stop.wait(_RETRY_SECONDS)
        yield


def _prepare_to_leave_standby(site: Site, database: Database) -> None:
    """Commit the pending overrides. Raises DatabaseError unless `database` takes writes.

    Nothing relays them until the centre has started, and another matcher may start sooner.
    """
    # A full Postgres accepts connections, but not this write.
    config = ReplicatedConfig(database, site.keys)
    config.save_matcher_settings(build_matcher_settings(site.settings))
    context = create_context(site, database, "(centre)")
    # First, since a new audit entry could hide a rollback.
    recover_from_database_rollback(context, read_journal_at_startup(site))
    commit_pending_overrides(context)


@contextmanager
def run_standby(site: Site, stop: threading.Event, timeouts: CentreTimeouts) -> Iterator[None]:
    """Run the broker, the override relay and the console during the block. It grants nothing."""
    context, broker = create_context(site, UnavailableDatabase(), "(centre)"), MosquittoConfig(site)
    renewer = CertificateRenewer(timeouts.certificate_renewal_seconds)
    with ExitStack() as stack:
        checks = ReadinessChecks({"database": lambda: False})
        web_task = create_standby_web_task(site, context, checks, stack, renewer)
        if not site.settings.broker.host:
            with suppress(OSError):  # on a full disk, the files of the last run must do
                broker.update_acl(door.id for door in context.overrides.site_names.read().doors)
                broker.write_files()
            stack.enter_context(broker.run_broker())
        # Postgres assigns the lowest free slot, so the last is the least likely to be in use.
        relay = stack.enter_context(open_override_relay(site, MAX_MATCHERS - 1, renewer))
        checks.required["broker"] = relay.client.ready.is_set
        stack.enter_context(ThreadSupervisor([relay.run, web_task, renewer.run], stop.set))
        yield
