"""Builds and runs a device's doors, which share its hardware and its models."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2

from broker.runtime import Task, ThreadSupervisor
from broker.topics import MessageType
from edge_agent import allocator
from edge_agent.camera.shadow import ShadowEvaluator
from edge_agent.camera.snapshots import SnapshotPublisher
from edge_agent.camera.worker import CameraWorker
from edge_agent.config import DoorConfig
from edge_agent.controller import DoorController, InputQueue
from edge_agent.errors import DoorError
from edge_agent.hardware.drivers import DoorDrivers, DriverManager, validate_distinct_outputs
from edge_agent.hardware.inputs import simulate_inputs
from edge_agent.model_store import ModelStore
from edge_agent.model_updater import ModelUpdater, create_installer
from edge_agent.state.sides import Side
from edge_agent.state.timeouts import DEFAULT_TIMEOUTS, AgentTimeouts
from edge_agent.uplink.certificate import CertificateStore
from edge_agent.uplink.checkpoints import CheckpointStore
from edge_agent.uplink.https_sync import HttpsSyncWorker
from edge_agent.uplink.mqtt import MqttUplink
from edge_agent.uplink.offline_list_store import OfflineListStore
from edge_agent.uplink.outbox import Outbox, get_outbox_path

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DoorOptions:
    config: DoorConfig
    state_directory: Path
    """Holds the outbox, the offline list and the models."""

    simulated_inputs: Iterable[str] | None = None
    """Lines of text that replace a reader and sensors."""

    needs_camera: bool = False
    """Whether an unavailable camera or model is a fatal error instead of an alarm."""

    timeouts: AgentTimeouts = DEFAULT_TIMEOUTS


def run_doors(door_options: Sequence[DoorOptions], stop: threading.Event) -> None:
    """Run until `stop` is set, any thread fails, or every recording has ended."""
    configs = [options.config for options in door_options]
    if len({config.centre.site for config in configs}) > 1:
        raise DoorError("the doors of one device must belong to one site")
    validate_distinct_outputs(configs)
    cv2.setNumThreads(1)
    allocator.limit_malloc_arenas()
    with start_doors(door_options, DriverManager(), on_failure=stop.set) as doors:
        if workers := [worker for door in doors for worker in door.camera_workers]:
            # The cameras end before the controllers, which then finish their last visits.
            with ThreadSupervisor([], on_failure=stop.set, stop=stop) as supervisor:
                for worker in workers:
                    supervisor.start_task(worker.run, worker.thread_name)
                supervisor.join_threads()
        else:
            stop.wait()


@contextmanager
def start_doors(
    door_options: Sequence[DoorOptions],
    driver_manager: DriverManager,
    on_failure: Callable[[], None],
    open_outbox: Callable[[Path], Outbox] = Outbox,
) -> Iterator[list["DoorAgent"]]:
    """Run every thread but the cameras' for the duration of the block."""
    with driver_manager, ExitStack() as cleanup:
        model_updater, doors = ModelUpdater(), []
        for options in door_options:
            options.state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            outbox = open_outbox(
                get_outbox_path(options.state_directory, options.config.identity.id)
            )
            cleanup.enter_context(closing(outbox))
            door = DoorAgent(options, outbox, driver_manager, model_updater)
            door.uplink.connection.open()
            cleanup.enter_context(closing(door.uplink.connection))
            doors.append(door)
        driver_manager.open_buses()
        with ThreadSupervisor(driver_manager.tasks, on_failure) as supervisor:
            for door in doors:
                for name, task in door.tasks.items():
                    supervisor.start_task(task, name)
            if any(door.camera_workers for door in doors):
                supervisor.start_task(model_updater.run, "model updater", model_updater.wake_thread)
            yield doors


class DoorAgent:
    """Constructs and connects one door's components."""

    def __init__(
        self,
        options: DoorOptions,
        outbox: Outbox,
        driver_manager: DriverManager,
        model_updater: ModelUpdater,
    ) -> None:
        config, directory, inputs = options.config, options.state_directory, InputQueue()
        camera_sides = [side for side, settings in config.cameras.items() if settings.camera]
        self.submit_input = inputs.submit_input
        self.outbox = outbox
        self.certificate = CertificateStore(config.identity, directory)
        self.list_store = OfflineListStore(config, directory)
        self.checkpoint_store = CheckpointStore(directory, config.identity.id)
        self.uplink = MqttUplink(config, self.certificate.context, self.submit_input)
        self.snapshot_publisher = SnapshotPublisher(self.uplink, config.cameras)
        self.models: ModelStore | None = None
        if camera_sides:
            installer = create_installer(config, self.certificate, directory)
            self.models = model_updater.add_door(config, installer)
        drivers = self._create_drivers(options, driver_manager)
        has_exit_side = Side.EXIT in {*camera_sides, *drivers.reader_sides}
        self.controller = DoorController(
            config,
            options.timeouts,
            inputs=inputs,
            drivers=drivers,
            uplink=self.uplink,
            outbox=outbox,
            list_store=self.list_store,
            checkpoint_store=self.checkpoint_store,
            snapshot_publisher=self.snapshot_publisher,
            models=self.models,
            has_exit_side=has_exit_side,
        )
        sync_worker = HttpsSyncWorker(
            config.centre.bundle_url,
            self.certificate,
            self.list_store,
            self.controller.find_required_etag,
            has_exit_side=has_exit_side,
        )
        self.tasks: dict[str, Task] = {
            f"{config.name}: controller": self.controller.run,
            f"{config.name}: HTTPS sync": sync_worker.run,
            f"{config.name}: offline list": self.list_store.run,
        }
        self.camera_workers: list[CameraWorker] = []
        if self.models:
            self._create_camera_workers(options, camera_sides, self.models)

    def _create_drivers(self, options: DoorOptions, driver_manager: DriverManager) -> DoorDrivers:
        config = options.config
        drivers = driver_manager.create_drivers(config, options.state_directory, self.submit_input)
        if not (config.lock or config.panel):
            log.warning("%s has no [lock] in its file, so its lock is simulated", config.name)
        if options.simulated_inputs is not None:
            drivers.reader_sides.update(Side)
            # A daemon, because a read from the terminal cannot be interrupted.
            read_inputs = partial(simulate_inputs, options.simulated_inputs, self.submit_input)
            threading.Thread(target=read_inputs, name="simulated inputs", daemon=True).start()
        return drivers

    def _create_camera_workers(
        self, options: DoorOptions, sides: list[Side], models: ModelStore
    ) -> None:
        shadow_evaluator = ShadowEvaluator(
            models, lambda result: self.uplink.send_message(MessageType.SHADOW, result.pack())
        )
        self.tasks[f"{options.config.name}: shadow model"] = shadow_evaluator.run
        self.camera_workers = [
            CameraWorker(
                options.config,
                side,
                options.state_directory,
                models,
                shadow_evaluator,
                self.snapshot_publisher,
                submit_input=self.submit_input,
                get_scan_state=self.controller.get_scan_state,
                broker_connected=self.uplink.connection.ready,
                is_trial=options.needs_camera,
            )
            for side in sides
        ]
