"""A door's event loop: applies inputs to both state machines, and executes their actions."""

import logging
import math
import queue
import threading
import time
from contextlib import suppress
from dataclasses import replace
from typing import assert_never

from broker.image_messages import MAX_CROP_BYTES, EnrolmentCapture
from broker.messages import DesiredState, DoorEvent, EventAck
from broker.reasons import NO_ACCESS_MODES, EventKind, Reason
from broker.topics import MessageType
from edge_agent.camera.scan_state import ScanState
from edge_agent.camera.snapshots import SnapshotPublisher
from edge_agent.config import DoorConfig
from edge_agent.errors import DoorError, UnknownOutcomeError
from edge_agent.hardware.drivers import DoorDrivers
from edge_agent.hardware.outputs import switch_output
from edge_agent.model_store import ModelStore
from edge_agent.reporting import DoorReporter
from edge_agent.state import door_messages, visit_messages
from edge_agent.state.access_request import OfflineFallback, apply_request_input
from edge_agent.state.controller import ControllerInput, ControllerState
from edge_agent.state.door import DEBOUNCE_SECONDS, apply_door_input
from edge_agent.state.door_messages import AccessGranted, OutputKind, Sensor, SensorChanged
from edge_agent.state.replay_guard import ReplayGuard
from edge_agent.state.request_state import RequestState
from edge_agent.state.sides import Side
from edge_agent.state.timeouts import AgentTimeouts
from edge_agent.state.visit_messages import CredentialPresented, RaiseAlarm, ResponseReceived
from edge_agent.uplink.checkpoints import CheckpointStore
from edge_agent.uplink.events import EventPublisher
from edge_agent.uplink.mqtt import MqttUplink
from edge_agent.uplink.offline_list_store import OfflineListStore
from edge_agent.uplink.outbox import Outbox
from edge_agent.uplink.pin_recorder import PinRecorder
from edge_agent.uplink.revocation_guard import RevocationGuard
from edge_agent.uplink.status import StatusPublisher

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_FLUSH_TIMEOUT_SECONDS = 2.0


class InputQueue(queue.SimpleQueue[tuple[ControllerInput, Side]]):
    def submit_input(self, event: ControllerInput, side: Side = Side.ENTRY) -> None:
        self.put((event, side))


class DoorController:
    """Other threads only submit to `inputs`, and call the methods that read its state."""

    def __init__(
        self,
        config: DoorConfig,
        timeouts: AgentTimeouts,
        *,
        inputs: InputQueue,
        drivers: DoorDrivers,
        uplink: MqttUplink,
        outbox: Outbox,
        list_store: OfflineListStore,
        checkpoint_store: CheckpointStore,
        snapshot_publisher: SnapshotPublisher,
        models: ModelStore | None,
        has_exit_side: bool,
    ) -> None:
        self._name = config.name
        self._cameras = config.cameras
        self._inputs = inputs
        self._drivers = drivers
        self._uplink = uplink
        self._outbox = outbox
        self._list_store = list_store
        self._checkpoint_store = checkpoint_store
        self._revocation_guard = RevocationGuard(checkpoint_store, list_store)
        self._snapshot_publisher = snapshot_publisher
        self._models = models
        self._replay_guard = ReplayGuard()
        self._pin_recorders = {side: PinRecorder(config) for side in Side}
        self._events = EventPublisher(uplink, outbox, list_store)
        self._reporter = DoorReporter(config.name, self._events, snapshot_publisher)
        self._status = StatusPublisher(
            uplink,
            self._replay_guard,
            list_store,
            checkpoint_store,
            drivers.reader_sides,
            has_exit_side=has_exit_side,
        )
        self._saved_mode = outbox.load_mode()
        mode = self._saved_mode or Reason.NORMAL
        leads_out = list_store.cached.offline_list.leads_out if list_store.cached else None
        door = replace(config.settings.to_door_state(), timeouts=timeouts, effective_mode=mode)
        self._state = ControllerState(
            door,
            {
                side: RequestState.from_side(side, door, has_reader=bool(drivers.reader_sides))
                for side in Side
            },
            reader_used_at=dict.fromkeys(Side, -math.inf),
            desired_state=DesiredState(
                nonce=bytes(16), issued_ns=0, effective_mode=Reason.NORMAL, leads_out=leads_out
            ),
            lease_started_at=time.monotonic(),
        )

    def get_state(self) -> ControllerState:
        return self._state

    def find_required_etag(self) -> str | None:
        is_connected = self._uplink.is_connected
        return self._state.find_required_etag(time.monotonic(), is_connected=is_connected)

    def get_scan_state(self, side: Side) -> ScanState:
        state, now = self._state, time.monotonic()
        is_on_demand = self._cameras[side].scan == "on-demand"
        return ScanState(
            state.requests[side],
            is_scanning=state.is_scanning(side, now, is_on_demand=is_on_demand),
            is_enrolling=state.is_enrolling(side, now),
            view_acceptance=state.desired_state.view_acceptance if state.has_lease(now) else None,
        )

    def run(self, stop: threading.Event) -> None:
        """Run until `stop` is set, then finish the pending requests and flush the outbox."""
        while not stop.is_set() or self._state.has_pending_work or not self._inputs.empty():
            self._run_iteration()
        deadline = time.monotonic() + _FLUSH_TIMEOUT_SECONDS
        while self._events.list_next_batch():
            if time.monotonic() > deadline:
                log.warning("Events are waiting in the outbox, and will be sent at the next start")
                return
            self._run_iteration()

    def _run_iteration(self) -> None:
        timeout = DEBOUNCE_SECONDS if self._state.door.debouncing else _TICK_SECONDS
        with suppress(queue.Empty):
            self._route_input(*self._inputs.get(timeout=timeout))
        self._revocation_guard.save_listed_revocation()
        for side in Side:
            self._apply_request_input(visit_messages.Tick(), side)
            self._pin_recorders[side].remove_expired()
        self._apply_door_input(SensorChanged(Sensor.DISK, self._events.has_disk_fault))
        model_status = self._models.state.to_status() if self._models else None
        self._status.publish_status(self._state, model_status)
        self._events.publish_events()

    def _route_input(self, event: ControllerInput, side: Side) -> None:
        now = time.monotonic()
        match event:
            case EventAck():
                self._events.apply_ack(event)
            case DesiredState():
                self._handle_desired_state(event, now)
            case ResponseReceived(response) if response.nonce:
                if deadline := self._replay_guard.accept_unlock(response, now):
                    unlock = visit_messages.ApplyResponse(event, now, deadline=deadline)
                    self._execute_request_action(unlock, side)
            case ResponseReceived(response):
                event = replace(event, is_stale=self._revocation_guard.is_stale_grant(response))
                for request_side in Side:
                    self._apply_request_input(event, request_side)
            case SensorChanged() | door_messages.PersonPassed() | RaiseAlarm():
                self._apply_door_input(event)
            case _:
                if isinstance(event, CredentialPresented) and event.visit is None:
                    used_at = {**self._state.reader_used_at, side: now}
                    self._state = replace(self._state, reader_used_at=used_at)
                self._apply_request_input(event, side)

    def _handle_desired_state(self, desired: DesiredState, now: float) -> None:
        """Ignore a stale state, so that the unanswered status is resent to every matcher."""
        if not self._revocation_guard.is_stale_state(desired):
            requested_at = self._replay_guard.accept_desired_state(desired, now)
            if requested_at is not None:
                self._apply_desired_state(desired, requested_at)

    def _apply_desired_state(self, desired: DesiredState, requested_at: float) -> None:
        if desired.enrolment not in (None, self._state.desired_state.enrolment):
            log.info("%s: an administrator is enrolling someone", self._name)
            self._apply_request_input(visit_messages.EnrolmentModeEntered(), Side.ENTRY)
        self._state = replace(self._state, desired_state=desired, lease_started_at=requested_at)
        self._revocation_guard.update_list(desired, time.monotonic() - requested_at)
        self._snapshot_publisher.apply_desired_state(desired, requested_at)
        if self._models:
            self._models.set_assignment(desired.models)
        self._apply_door_input(door_messages.DesiredStateReceived(desired, requested_at))
        mode = desired.effective_mode if desired.effective_mode in NO_ACCESS_MODES else None
        if mode != self._saved_mode:
            with suppress(DoorError):  # the next desired state retries the write
                self._outbox.save_mode(mode)
                self._saved_mode = mode
        self._checkpoint_store.save_checkpoint(desired)

    def _is_online(self) -> bool:
        return self._uplink.is_connected and self._state.is_centre_responding(time.monotonic())

    def _apply_request_input(self, event: visit_messages.RequestInput, side: Side) -> None:
        is_immediate = not self._is_online() and self._list_store.cached is not None
        fallback = OfflineFallback(self._list_store.decide_access, is_immediate)
        requests = dict(self._state.requests)
        requests[side], actions = apply_request_input(
            requests[side], event, time.monotonic(), fallback
        )
        self._state = replace(self._state, requests=requests)
        for action in actions:
            self._execute_request_action(action, side)

    def _execute_request_action(self, action: visit_messages.RequestAction, side: Side) -> None:
        attach_pin = self._pin_recorders[side].attach_pin
        match action:
            case visit_messages.SendRequest(request, is_broadcast):
                message_type = MessageType.REQUEST_RETRY if is_broadcast else MessageType.REQUEST
                self._uplink.send_message(message_type, request)
                self._pin_recorders[side].set_pending_request(request)
            case visit_messages.ApplyResponse(received, seen_at, face, is_repeat, deadline):
                response, signed_bytes = received.response, received.signed_bytes
                event = self._events.create_event(
                    EventKind.DECISION, response.reason, face=face, signed_response=signed_bytes
                )
                grant = AccessGranted(
                    response.request, response.panel_number, is_repeat, bool(response.is_extended)
                )
                event = attach_pin(event, response.request, is_granted=response.granted)
                self._finish_attempt(
                    event, grant if response.granted else None, seen_at, side, deadline
                )
            case visit_messages.ApplyOfflineDecision(decision, request_digest, seen_at, is_repeat):
                event = self._events.create_offline_event(action, side)
                grant = AccessGranted(request_digest, None, is_repeat, decision.is_extended)
                event = attach_pin(event, request_digest, is_granted=decision.granted)
                self._finish_attempt(event, grant if decision.granted else None, seen_at, side)
            case visit_messages.DenyAccess(reason, request_digest, face):
                # An outage is not the model's failure, and must not count against its rollout.
                if reason is Reason.NO_ANSWER and not self._is_online():
                    face = None
                event = self._events.create_event(EventKind.REFUSAL, reason, request_digest, face)
                self._finish_attempt(attach_pin(event, request_digest), None, None, side)
            case RaiseAlarm():
                self._apply_door_input(action)
            case visit_messages.ReportUnknownWaiting():
                self._reporter.record_notice(door_messages.RecordNotice(Reason.UNKNOWN_WAITING))
            case visit_messages.EnrolmentCaptured(visit, crop):
                session = self._state.desired_state.enrolment
                is_enrolling = self._state.is_enrolling(side, time.monotonic())
                if session and is_enrolling and len(crop) <= MAX_CROP_BYTES:
                    capture = EnrolmentCapture(enrolment=session, visit=visit, crop=crop)
                    self._uplink.send_message(MessageType.CAPTURE, capture.pack())
            case _:
                assert_never(action)

    def _finish_attempt(
        self,
        event: DoorEvent,
        grant: AccessGranted | None,
        seen_at: float | None,
        side: Side,
        deadline: float = math.inf,
    ) -> None:
        """Record `event`, release the lock if there is a `grant`, then record the result."""
        is_unlocked: bool | None = False
        door = self._state.door
        if seen_at is not None:
            deadline = min(deadline, seen_at + door.timeouts.unlock_deadline_seconds)
        if (
            grant
            and door.accepts_grants
            # The event is on disk before the pulse. If the write fails, only an exit is granted.
            and (self._events.record_event(event) or self._state.is_leaving(side))
            # Checked after the write, which can stall until the visitor has left.
            and (now := time.monotonic()) < deadline
        ):
            is_unlocked = self._release_lock(grant, now)
        latency_ms = None if seen_at is None else (time.monotonic() - seen_at) * 1000
        event = event.model_copy(update={"unlocked": is_unlocked, "latency_ms": latency_ms})
        self._events.record_event(event)
        # A face that cannot be evaluated must not turn the reader red after its card was granted.
        is_released = self._state.door.is_on(OutputKind.LOCK, time.monotonic())
        if event.kind != EventKind.REFUSAL or not is_released:
            self._drivers.signal_decision(side, event.reason, bool(is_unlocked))
        self._reporter.report_outcome(event, side, is_granted=grant is not None)

    def _release_lock(self, grant: AccessGranted, now: float) -> bool | None:
        """Return whether the lock, or the panel that drives it, accepted `grant`. None: unknown."""
        if self._drivers.send_to_panel is None:
            return self._apply_door_input(grant, now)
        try:
            self._drivers.send_to_panel(grant.panel_number)
        except DoorError as error:
            log.error("%s: the panel did not take the number: %s", self._name, error)
            self._apply_door_input(RaiseAlarm(Reason.LOCK_FAILED))
            return False
        return True

    def _apply_door_input(
        self, event: door_messages.DoorInput, now: float | None = None
    ) -> bool | None:
        """Return the result of the lock command that `event` caused, or True if it caused none."""
        now = now or time.monotonic()
        door, actions = apply_door_input(self._state.door, event, now)
        self._state = replace(self._state, door=door)
        has_lock_switched: bool | None = True
        for action in actions:
            match action:
                case door_messages.SetOutput(output, seconds):
                    has_switched = self._set_output(output, seconds, now)
                    if output is OutputKind.LOCK:
                        has_lock_switched = has_switched
                case door_messages.RecordNotice():
                    self._reporter.record_notice(action)
                case RaiseAlarm(reason):
                    self._reporter.record_alarm(reason)
        if not has_lock_switched:
            self._apply_door_input(door_messages.LockFailed(has_lock_switched is None))
        return has_lock_switched

    def _set_output(self, output: OutputKind, seconds: float, now: float) -> bool | None:
        """Pulse `output` for `seconds`, or stop it if 0. Return whether it switched, if known."""
        driver = self._drivers.lock if output is OutputKind.LOCK else self._drivers.sounder
        try:
            switch_output(driver, seconds, now)
        except DoorError as error:
            log.error("%s: the %s did not confirm a command: %s", self._name, output, error)
            return None if isinstance(error, UnknownOutcomeError) else False
        return True
