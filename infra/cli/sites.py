"""Commands that create a site and run its centre."""

import gc
import logging
import secrets
import socket
from contextlib import ExitStack
from typing import Annotated

import typer

from infra import toml_files
from infra.cache import get_cache_directory
from infra.cli.options import (
    DEFAULT_SITE,
    EmbedderFile,
    ModelsDirectory,
    PipelineName,
    SiteDirectory,
    drop_unset_options,
    install_stop_handlers,
)
from infra.servers.mosquitto import find_mosquitto
from infra.servers.postgres import find_postgres
from infra.servers.process import lower_priority
from infra.site.directory import Site
from infra.site.settings import SiteSettings

log = logging.getLogger(__name__)

_MANAGEMENT_NICENESS = 5


def initialise_site(
    site: SiteDirectory = DEFAULT_SITE,
    host: Annotated[
        str | None,
        typer.Option(
            help="The name or address by which doors reach this machine.",
            show_default="its host name",
        ),
    ] = None,
    time_zone: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="For schedules, such as Europe/Paris.",
            show_default="this machine's",
        ),
    ] = None,
    pipeline: PipelineName = None,
    embedder: EmbedderFile = None,
    liveness: Annotated[bool, typer.Option(help="Without it, a photo opens the doors.")] = True,
    models: ModelsDirectory = None,
) -> None:
    from cloud_matcher.training.downloads import ModelFiles
    from infra.site.creation import create_site
    from infra.site.pipeline import resolve_pipeline

    values = {
        "id": secrets.token_hex(8),
        "host": host or socket.gethostname(),
        "recognition": drop_unset_options(models=models and str(models)),
        **drop_unset_options(time_zone=time_zone),
    }
    settings = toml_files.validate_settings(values, SiteSettings, "doorward init")
    model_files = ModelFiles(get_cache_directory() / "models", models)
    create_site(
        site, settings, resolve_pipeline(pipeline, embedder), model_files, liveness=liveness
    )
    typer.echo(
        f"Created {site}. Doors will connect to {settings.host} on ports {settings.broker.port}"
        f" and {settings.bundle_port}; change that in {site / 'site.toml'} before adding any.\n"
        f"Schedules will follow the time in {settings.time_zone}.\n"
        f"Next: doorward centre{'' if site == DEFAULT_SITE else f' --site {site}'}"
    )


def start_centre(site: SiteDirectory = DEFAULT_SITE) -> None:
    from infra.runtime.matcher_process import prelaunch_matcher

    stop = install_stop_handlers()
    current_site = Site(site)
    with ExitStack() as stack:
        # Before the slow import below, so that the matcher's imports run on another core.
        launcher = stack.enter_context(prelaunch_matcher())
        from infra.runtime.standby import run_centre_or_standby

        stack.enter_context(run_centre_or_standby(current_site, stop, launch_matcher=launcher))
        if stop.is_set():
            return
        lower_priority(_MANAGEMENT_NICENESS)
        gc.freeze()  # a full collection would otherwise traverse every module and cardholder
        log.info("The console is at %s, and the API under /api/v1", current_site.settings.api_url)
        log.info("The centre is running at %s. Ctrl-C stops it.", current_site.settings.host)
        stop.wait()


def locate_servers() -> None:
    typer.echo(f"Mosquitto: {find_mosquitto()}\nPostgres: {find_postgres()}")
