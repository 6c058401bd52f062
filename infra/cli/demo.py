"""The `demo` command."""

import logging
import sys
from typing import Annotated

import typer

from infra.cli.options import ModelsDirectory, install_stop_handlers
from infra.cli.output import print_json
from infra.errors import SiteError


def start_demo(
    check: Annotated[
        bool, typer.Option("--check", help="Run without pauses, and fail if a result is wrong.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print only the counts, as JSON.")
    ] = False,
    pipeline: Annotated[
        str | None, typer.Option(show_default="sface if its models can be had, else fusion")
    ] = None,
    models: ModelsDirectory = None,
    rollout: Annotated[
        bool | None,
        typer.Option(
            "--rollout/--no-rollout",
            help="Start on a weaker model, and roll this one out while visitors come.",
            show_default="yes, except with --check",
        ),
    ] = None,
    stay: Annotated[
        bool | None,
        typer.Option(
            "--stay/--no-stay",
            help="Keep the building and its console running until Ctrl-C.",
            show_default="yes in a terminal, except with --check",
        ),
    ] = None,
) -> None:
    from infra.demo.display import DemoDisplay
    from infra.demo.runner import run_demo

    for package in ("broker", "cloud_matcher"):
        logging.getLogger(package).setLevel(logging.WARNING)
    logging.getLogger("cloud_matcher.cache.gallery_trainer").setLevel(logging.ERROR)
    display = DemoDisplay(quiet=as_json)
    stop = install_stop_handlers()
    if rollout is None:
        rollout = not check
    if stay is None:
        stay = sys.stdout.isatty() and not (check or as_json)
    results = run_demo(
        pipeline, models, display, stop, skip_delays=check, with_rollout=rollout, repeat=stay
    )
    if as_json:
        print_json(results)
    else:
        display.print_results(results)
    if check and (failures := results.list_failures()):
        raise SiteError("the demo failed its check: " + "; ".join(failures))
