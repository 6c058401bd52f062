"""Construction of a matcher's components."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

from broker.mqtt_client import BrokerAddress, MqttClient
from broker.runtime import Task, ThreadSupervisor
from broker.topics import MATCHERS, MessageType, build_matcher_username, build_topic
from cloud_matcher.cache.galleries import GalleryManager
from cloud_matcher.cache.site import SiteCache
from cloud_matcher.db.connection import Database
from cloud_matcher.db.leader_election import LeaderElection
from cloud_matcher.db.matchers import MatcherSlot, run_slot_heartbeat
from cloud_matcher.keys import SiteKeys
from cloud_matcher.matcher.cards import CardLookup
from cloud_matcher.matcher.decisions import DecisionWorker
from cloud_matcher.matcher.desired_state import DesiredStatePublisher
from cloud_matcher.matcher.events import EventWriter
from cloud_matcher.matcher.fair_queue import DatabaseWorkerPool
from cloud_matcher.matcher.rate_limit import DoorRateLimiter
from cloud_matcher.matcher.restore_monitor import RestoreMonitor
from cloud_matcher.matcher.router import MessageHandlers, MessageRouter
from cloud_matcher.matcher.sender import MessageSender
from cloud_matcher.matcher.status import StatusWriter
from cloud_matcher.matcher.subscription import SharedSubscription
from cloud_matcher.metrics import Metrics, ReadinessChecks
from cloud_matcher.timeouts import CentreTimeouts


class MatcherApp:
    def __init__(
        self,
        broker: BrokerAddress,
        database: Database,
        keys: SiteKeys,
        slot: MatcherSlot,
        cache: SiteCache,
        galleries: GalleryManager,
        on_flood: Callable[[str], None],
        timeouts: CentreTimeouts,
    ) -> None:
        self.cache = cache
        self.galleries = galleries
        self.metrics = metrics = Metrics()
        self.connection = MqttClient(
            broker,
            build_matcher_username(keys.site_id, slot.index),
            [build_topic(keys.site_id, MATCHERS, MessageType.PEER_HEARTBEAT)],
            self._handle_message,
        )
        self.sender = sender = MessageSender(self.connection, keys, cache)
        self.restore_monitor = RestoreMonitor(database, keys, cache)
        self.publisher = DesiredStatePublisher(
            database,
            keys,
            cache,
            galleries,
            sender,
            self.restore_monitor,
            self.connection.wake_loop,
        )
        self.subscription = SharedSubscription(
            self.connection,
            keys.site_id,
            slot,
            cache.freshness,
            self.publisher.has_models,
            timeouts,
        )
        workers = DatabaseWorkerPool(metrics.count_overloaded)
        cards = CardLookup(keys.card_key, cache, sender.send_unknown_card)
        events = EventWriter(database, keys, cache, galleries, sender, metrics)
        statuses = StatusWriter(database, cache.freshness, timeouts)
        decisions = DecisionWorker(
            database,
            keys,
            cache,
            galleries,
            cards,
            workers,
            metrics,
            events.send_response,
        )
        handlers = MessageHandlers(
            decisions,
            self.publisher,
            statuses,
            self.restore_monitor,
            events,
            workers,
            cards,
            self.subscription,
        )
        self.router: MessageRouter = MessageRouter(
            database,
            keys,
            cache,
            galleries,
            DoorRateLimiter(on_flood),
            metrics,
            handlers,
        )
        # One thread takes these in turn: separate threads would spend their time passing the GIL.
        self.connection.deferred_jobs = [
            decisions.process_batch,
            self.router.status_queue.process_batch,
            self.publisher.publish_batch,
        ]
        self.checks = ReadinessChecks(
            required={
                "database": lambda: not database.is_unavailable,
                "database_writable": lambda: not database.is_rejecting_writes,
                "broker": self.connection.ready.is_set,
                "model": self.publisher.has_models,
                "answering": self.subscription.joined.is_set,
            }
        )
        election = LeaderElection(
            database,
            "offline alarms",
            slot.process_name,
            lambda: [statuses.monitor_offline_doors],
            timeouts,
        )
        self._tasks: list[Task] = [
            partial(cache.sync_access, sender.send_heartbeat),
            cache.sync_control_state,
            galleries.run,
            events.run,
            statuses.run,
            self.restore_monitor.run,
            self.publisher.run,
            self.publisher.offline_lists.run,
            self.publisher.relay_remote_unlocks,
            self.publisher.resend_states,
            *workers.tasks,
            self.subscription.run,
            partial(run_slot_heartbeat, database, slot, self.subscription.joined.is_set),
            election.run,
        ]

    @contextmanager
    def run(self, other_tasks: Sequence[Task], on_failure: Callable[[], None]) -> Iterator[None]:
        """Run the matcher and `other_tasks` during the block, which raises if any task does."""
        self.connection.open()
        with closing(self.connection), ThreadSupervisor([*self._tasks, *other_tasks], on_failure):
            yield

    def _handle_message(self, topic_name: str, payload: bytes) -> None:
        self.router.route_message(topic_name, payload)
