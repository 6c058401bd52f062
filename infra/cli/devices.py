"""Commands that run on a door's device."""

import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edge_agent.errors import DoorError
from infra.cli.options import AsJson, CameraOption, install_stop_handlers
from infra.cli.output import print_json

if TYPE_CHECKING:
    from edge_agent.config import DoorConfig

StateDirectory = Annotated[
    Path | None,
    typer.Option(
        "--state",
        metavar="DIR",
        help="For the outbox and the models.",
        show_default="DOOR_FILE.state",
    ),
]


def start_edge_agent(
    door_files: Annotated[
        list[Path], typer.Argument(help="The files that `doorward door add` wrote, one per door.")
    ],
    camera: CameraOption = "",
    simulate_inputs: Annotated[
        bool,
        typer.Option(
            "--simulate-inputs",
            help="Read lines such as 'card 1234', 'pin 2580' or 'contact on' from standard input.",
        ),
    ] = False,
    state_directory: StateDirectory = None,
) -> None:
    # httpx imports its own command line if it can, which takes 5 MB. None makes that import fail.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    from edge_agent.agent import DoorOptions, run_doors
    from edge_agent.watchdog import run_watchdog

    if len(door_files) > 1 and (camera or simulate_inputs):
        raise DoorError("--camera and --simulate-inputs are for one door; use the door files")
    input_stream = None
    if simulate_inputs:
        # A separate file object: a thread blocked on sys.stdin would hold its lock at exit.
        input_stream = open(sys.stdin.fileno(), errors="replace", closefd=False)  # noqa: SIM115
    door_options = []
    for path in door_files:
        door = _load_door_config(path, camera)
        if not (door.settings.camera or door.exit_camera or door.readers or simulate_inputs):
            raise DoorError(f"no camera: pass --camera SOURCE, or set it in {path}")
        door_options.append(
            DoorOptions(
                door,
                state_directory or Path(f"{path}.state"),
                input_stream,
                needs_camera=bool(camera),
            )
        )
    stop = install_stop_handlers()
    with run_watchdog():
        run_doors(door_options, stop)


def diagnose_door(
    door_file: Path,
    camera: CameraOption = "",
    seconds: Annotated[
        float, typer.Option(min=1, max=600, help="How long to watch each camera and reader.")
    ] = 5,
    frame: Annotated[
        Path | None,
        typer.Option(metavar="FILE.jpg", help="Save a marked-up frame, for aiming the camera."),
    ] = None,
    pair_readers: Annotated[
        bool,
        typer.Option(
            "--pair-readers", help="Give readers in install mode their keys from the file."
        ),
    ] = False,
    accept_view: Annotated[
        bool,
        typer.Option("--accept-view", help="Learn what each camera sees now as its background."),
    ] = False,
    state_directory: StateDirectory = None,
    as_json: AsJson = False,
) -> None:
    from edge_agent.diagnostics.runner import DiagnosticOptions, run_diagnostics

    for package in ("broker", "edge_agent", "model_registry"):
        logging.getLogger(package).setLevel(logging.CRITICAL)  # the results report each error
    options = DiagnosticOptions(
        state_directory or Path(f"{door_file}.state"), seconds, frame, pair_readers, accept_view
    )
    has_failed = False
    for result in run_diagnostics(_load_door_config(door_file, camera), options):
        has_failed |= not result.passed
        if as_json:
            print_json(result)
            continue
        label = typer.style("ok  ", fg="green") if result.passed else typer.style("FAIL", fg="red")
        typer.echo(f"{label}  {result.check:<16} {result.found}")
        if result.fix:
            typer.echo(f"{'':23}Fix: {result.fix}")
    raise typer.Exit(1 if has_failed else 0)


def _load_door_config(path: Path, camera: str) -> "DoorConfig":
    """Load the door file at `path`. A non-empty `camera` overrides its camera source."""
    from edge_agent.config import DoorConfig
    from infra import toml_files

    door = toml_files.load_settings(path, DoorConfig)
    update: dict[str, object] = {"camera": camera or door.settings.camera}
    if camera and door.settings.camera not in ("", camera):
        # These belong to the file's camera, whose credentials must not go to another host.
        update |= dict.fromkeys(("username", "password", "certificate_sha256", "pixel_aspect"))
    return door.model_copy(update={"settings": door.settings.model_copy(update=update)})
