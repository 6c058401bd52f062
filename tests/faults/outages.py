"""Outages during which an administrator acts. They are too slow for `make test`."""

import time
from contextlib import ExitStack, contextmanager
from functools import partial

from tests.faults.checker import MAX_DATA_LOSS_SECONDS
from tests.faults.faults import disrupt_proxies
from tests.faults.records import DiskLoss
from tests.harness.fakes.tcp_proxy import FaultyTcpProxy
from tests.harness.postgres import execute_sql
from tests.harness.waiting import wait_until

# Long enough for each card door to see several visits after the restriction's deadline.
_OBSERVATION_SECONDS = 4
_MAX_COMMAND_DELAY_SECONDS = 3
# With no broker, a door polls the centre for its offline list once a second.
_POLLING_SECONDS = 1
# Otherwise the backup alone would meet the bound on data loss.
_MIN_BACKUP_AGE_SECONDS = MAX_DATA_LOSS_SECONDS + 15


def build_outage_faults(environment, administrator):
    postgres, matchers = environment.postgres, environment.matchers
    links = [proxy for role in matchers for proxy in environment.proxies[f"{role} to Postgres"]]
    matcher_links = environment.proxies["matcher to Postgres"]
    outages = {
        "Postgres is down": postgres.keep_down,
        "Postgres is frozen": postgres.freeze,
        "Postgres is cut off": partial(disrupt_proxies, links, FaultyTcpProxy.disconnect),
        "Postgres is stalled": partial(disrupt_proxies, links, FaultyTcpProxy.stall),
        "Postgres is full": partial(_fill_database_disk, environment, administrator),
        "the matcher has lost Postgres": partial(
            disrupt_proxies, matcher_links, FaultyTcpProxy.stall
        ),
        "the matcher is down": matchers["matcher"].keep_down,
        "the centre is down": matchers["centre"].keep_down,
    }
    restrict = partial(_restrict_during_outage, environment, administrator)
    lose_disk = partial(_lose_disk, environment, administrator)
    return {
        **{
            f"lock down while {name}": partial(restrict, outage) for name, outage in outages.items()
        },
        "lock down while the broker is down": partial(
            restrict, environment.broker.keep_down, polling_seconds=_POLLING_SECONDS
        ),
        "lock down while Postgres and every matcher are down": partial(
            restrict,
            partial(_stop_database_and_matchers, environment),
            polling_seconds=_POLLING_SECONDS,
        ),
        "lock down while Postgres is down, then restart everything": partial(
            restrict, partial(_restart_without_database, environment)
        ),
        "lose the centre's disk after a suspension": partial(
            lose_disk, administrator.suspend_person
        ),
        "lose the centre's disk after a lockdown": partial(lose_disk, administrator.lock_down_site),
    }


def _restrict_during_outage(environment, administrator, outage, rng, polling_seconds=0):
    """Suspend a person and then lock down during `outage`. Both must hold after it too."""
    _wait_for_unlocks(environment)
    administrator.add_person()
    with ExitStack() as restrictions:
        with outage():
            time.sleep(rng.uniform(0, _MAX_COMMAND_DELAY_SECONDS))
            for restriction in (administrator.suspend_person, administrator.lock_down_site):
                restrictions.enter_context(restriction(polling_seconds))
                time.sleep(_OBSERVATION_SECONDS)
        environment.wait_until_ready()
        time.sleep(_OBSERVATION_SECONDS)
    _wait_for_unlocks(environment)


def _lose_disk(environment, administrator, restriction, rng):
    """Erase the site directory and the database, and restore them while the doors are in use."""
    _wait_for_unlocks(environment)
    while True:
        administrator.add_person()
        time.sleep(rng.uniform(1, 3))
        if time.time() - administrator.backed_up_at > _MIN_BACKUP_AGE_SECONDS:
            break
    with restriction():
        time.sleep(2)  # the journal has a revocation within 1 s
        with environment.matchers["centre"].keep_down():
            # With both matchers away, nothing is stored between this read and the kill.
            links = environment.proxies["matcher to Postgres"]
            with disrupt_proxies(links, FaultyTcpProxy.disconnect):
                lost_at = time.time()
                events = {door.name: door.stored for door in environment.load_records().doors}
                environment.record.disk_losses.append(DiskLoss(lost_at, events))
                with environment.postgres.keep_down():
                    environment.disk.erase()
                    administrator.restore_site()
                    environment.route_centre_through_proxies()
        environment.wait_until_ready()
        time.sleep(2 * _OBSERVATION_SECONDS)
    _wait_for_unlocks(environment)


def _wait_for_unlocks(environment):
    """Require every door to open, since one that stayed locked would pass every check."""
    started_at = time.time()
    for door in environment.record.doors:
        wait_until(
            lambda door=door: door.pulses[-1:] > [started_at],
            description=f"'{door.name} has unlocked'",
        )


@contextmanager
def _stop_database_and_matchers(environment):
    """Leave only the management process. No matcher can start again without Postgres."""
    with environment.postgres.keep_down():
        environment.matchers["matcher"].kill()
        environment.matchers["centre"].kill_matcher()
        yield


@contextmanager
def _restart_without_database(environment):
    with environment.postgres.keep_down():
        yield
        for process in (*environment.matchers.values(), environment.broker, *environment.workloads):
            process.kill()
        time.sleep(_OBSERVATION_SECONDS)


@contextmanager
def _fill_database_disk(environment, administrator):
    """Fill the disk, and add people until Postgres has used up the space in its own files."""
    disk, changes = environment.disk, environment.record.changes

    def is_change_refused():
        administrator.add_person()
        return not changes[-1].is_acknowledged

    with disk.fill() if disk.is_mounted else _refuse_writes(environment.site):
        wait_until(is_change_refused, description="'a change is refused'")
        yield


@contextmanager
def _refuse_writes(site):
    """Make the database read-only, which needs no right to mount."""

    def set_read_only(value):
        execute_sql(site, f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        execute_sql(site, "SELECT pg_reload_conf()")

    set_read_only("on")
    try:
        yield
    finally:
        set_read_only("off")
