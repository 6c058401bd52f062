"""The faults. Each returns the seconds from its start to each stage of the failover."""

import math
import time

from cloud_matcher.services import people
from infra.site.context import open_owner_context
from tests.benchmarks.cluster.doors import REMOVABLE_PERSON_INDEX
from tests.benchmarks.cluster.layout import CENTRES, MATCHERS
from tests.benchmarks.cluster.postgres import DATABASE_MACHINES
from tests.harness.waiting import wait_until

CENTRE_LEASE = "rollouts and retention"
_STAGE_TIMEOUT_SECONDS = 40
_MIN_FAULT_SECONDS = 3


def time_stages(started_at=None, **predicates):
    """Return the seconds until each of `predicates` was first true, or None after the timeout."""
    started_at, seconds = started_at or time.monotonic(), dict.fromkeys(predicates)
    while predicates and time.monotonic() < started_at + _STAGE_TIMEOUT_SECONDS:
        for name in [name for name, predicate in predicates.items() if predicate()]:
            seconds[name] = round(time.monotonic() - started_at, 1)
            del predicates[name]
        time.sleep(0.2)
    return seconds


class Scenarios:
    def __init__(self, cluster):
        self._cluster, self._network = cluster, cluster.network
        self.removal_started_at = self.removal_committed_at = math.inf

    def kill_matcher(self):
        self._cluster.kill_machine(MATCHERS[0])
        time.sleep(_MIN_FAULT_SECONDS)
        return self._restart_machine(MATCHERS[0])

    def partition_matcher_from_postgres(self):
        """Remove a person at once, while the partitioned matcher's cache still counts as fresh."""
        machine = MATCHERS[1]
        has_left = self._watch_log(machine, "Not answering doors")
        with open_owner_context(self._cluster.site) as context:
            self._network.partition(machine, DATABASE_MACHINES)
            self.removal_started_at = time.monotonic()
            people.remove_person(context, f"{REMOVABLE_PERSON_INDEX:016x}")
            self.removal_committed_at = time.monotonic()
        stages = time_stages(
            self.removal_started_at,
            stopped_answering_s=has_left,
            sessions_closed_s=lambda: not self._count_sessions(machine),
        )
        return stages | self._heal_partitions()

    def partition_matcher_from_broker(self):
        machine = MATCHERS[2]
        self._network.partition(machine, ["broker"])
        stages = time_stages(
            stopped_answering_s=lambda: machine not in self._cluster.list_answering_machines()
        )
        return stages | self._heal_partitions()

    def kill_leading_centre(self):
        leader, has_successor = self._watch_leader()
        self._cluster.kill_machine(leader)
        return time_stages(new_leader_s=has_successor) | self._restart_machine(leader)

    def partition_leading_centre(self):
        leader, has_successor = self._watch_leader()
        has_resigned = self._watch_log(leader, f"no longer leads: {CENTRE_LEASE}")
        self._network.partition(leader)
        stages = time_stages(
            old_leader_stopped_s=has_resigned,
            new_leader_s=has_successor,
            sessions_closed_s=lambda: not self._count_sessions(leader),
        )
        return stages | self._heal_partitions()

    def lose_primary(self):
        """The primary's machine goes silent for good, and the standby is promoted at once."""
        cluster, started_at = self._cluster, time.monotonic()
        log_checks = [
            self._watch_log(name, "The database is back") for name in (*CENTRES, *MATCHERS)
        ]
        self._network.partition(cluster.postgres.primary)
        cluster.postgres.promote_standby()
        promoted_seconds = round(time.monotonic() - started_at, 1)
        [(promoted_at,)] = cluster.postgres.execute_sql("SELECT now()")
        stages = time_stages(
            started_at,
            all_listening_s=lambda: all(has_logged() for has_logged in log_checks),
            all_writing_s=lambda: (
                cluster.list_answering_machines(since=promoted_at) == {*CENTRES, *MATCHERS}
            ),
        )
        command_started_at = time.monotonic()
        cluster.run_command("people", "add", "Added after the failover")
        command_seconds = round(time.monotonic() - command_started_at, 1)
        return {"promoted_s": promoted_seconds, **stages, "command_s": command_seconds}

    def _watch_leader(self):
        """Return the leading centre, and a predicate for whether the other one leads."""
        leader = wait_until(lambda: self._cluster.find_leader(CENTRE_LEASE))
        return leader, lambda: self._cluster.find_leader(CENTRE_LEASE) not in (leader, None)

    def _watch_log(self, machine, text):
        """Return a predicate for whether `machine` has logged `text` since this call."""
        offset = len(self._cluster.read_log(machine))
        return lambda: text in self._cluster.read_log(machine)[offset:]

    def _count_sessions(self, machine):
        [(session_count,)] = self._cluster.postgres.execute_sql(
            "SELECT count(*) FROM pg_stat_activity WHERE client_addr = %s",
            self._network.get_address(machine),
        )
        return session_count

    def _restart_machine(self, machine):
        self._cluster.start_machine(machine)
        return time_stages(answering_after_restart_s=self._cluster.is_complete)

    def _heal_partitions(self):
        self._network.heal_partitions()
        return time_stages(answering_after_heal_s=self._cluster.is_complete)


SCENARIOS = (
    Scenarios.kill_matcher,
    Scenarios.partition_matcher_from_postgres,
    Scenarios.partition_matcher_from_broker,
    Scenarios.kill_leading_centre,
    Scenarios.partition_leading_centre,
    Scenarios.lose_primary,  # last, since it leaves no standby
)
