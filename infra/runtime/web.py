"""Serving the API and the console: on loopback, or remotely over TLS."""

import socket
import ssl
from contextlib import ExitStack
from functools import partial

from fastapi import FastAPI
from prometheus_client import CollectorRegistry

from broker.runtime import Task
from cloud_matcher.api.app import create_app
from cloud_matcher.api.server import run_http_server
from cloud_matcher.console.app import add_console
from cloud_matcher.metrics import Metrics, ReadinessChecks, SiteCollector
from cloud_matcher.services.context import ServiceContext
from infra.errors import SiteError
from infra.runtime.certificates import CertificateRenewer
from infra.servers.ports import create_listener
from infra.site.directory import Site
from model_registry.files import write_atomically


def create_web_tasks(
    site: Site,
    context: ServiceContext,
    metrics: CollectorRegistry,
    checks: ReadinessChecks,
    stack: ExitStack,
    renewer: CertificateRenewer,
) -> list[Task]:
    metrics.register(SiteCollector(context.database))
    app = create_app(context, metrics, checks)
    return [add_console(app, context).run, _create_server_task(site, app, stack, renewer)]


def create_standby_web_task(
    site: Site,
    context: ServiceContext,
    checks: ReadinessChecks,
    stack: ExitStack,
    renewer: CertificateRenewer,
) -> Task:
    """Serve the API and the console with no live updates, which need Postgres."""
    add_console(app := create_app(context, Metrics().registry, checks), context)
    return _create_server_task(site, app, stack, renewer)


def _create_server_task(
    site: Site, app: FastAPI, stack: ExitStack, renewer: CertificateRenewer
) -> Task:
    settings = site.settings
    tls = _create_tls_context(site, renewer) if settings.api.remote else None
    address = settings.listen_address if tls else "127.0.0.1"
    listener = stack.enter_context(
        create_listener(address, settings.api.port, "api.port in site.toml")
    )
    # asyncio sets this only on its own sockets. Without it, each response takes 40 ms longer.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return partial(run_http_server, app, listener, tls)


def _create_tls_context(site: Site, renewer: CertificateRenewer) -> ssl.SSLContext:
    if certificate_file := site.settings.api.certificate:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        path = site.directory / certificate_file
        try:
            tls.load_cert_chain(path)
        except OSError as error:
            raise SiteError(
                f"api.certificate: {path} must hold a certificate and its key: {error}"
            ) from error
        return tls
    issue = partial(
        site.authority.issue_server_identity, "api", [site.settings.host], for_browsers=True
    )
    tls = renewer.create_tls_context(issue, is_server=True)
    tls.verify_mode = ssl.CERT_NONE  # clients present a token or a session, not a certificate
    path, authority = site.directory / "authority.crt", issue().authority.encode()
    if not path.exists() or path.read_bytes() != authority:  # the disk may be full
        write_atomically(path, authority)
    return tls
