"""Constructing a matcher, standalone or a centre's own. It imports no web framework."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from broker.mqtt_client import BrokerAddress
from broker.topics import build_matcher_username
from cloud_matcher.cache.galleries import GalleryManager
from cloud_matcher.cache.gallery_trainer import TrainerDependencies
from cloud_matcher.cache.site import SiteCache
from cloud_matcher.db.connection import Database
from cloud_matcher.db.faces import FaceRepository
from cloud_matcher.db.matchers import register_matcher
from cloud_matcher.db.replicated import MatcherSettings
from cloud_matcher.matcher.app import MatcherApp
from cloud_matcher.timeouts import CentreTimeouts
from infra.runtime.certificates import CertificateRenewer
from infra.site.ca import CertificateAuthority
from infra.site.matcher_files import MatcherFile
from infra.site.settings import SiteSettings
from model_registry.bundle import Bundle
from model_registry.registry import RegistryEntry


def build_matcher_settings(settings: SiteSettings) -> MatcherSettings:
    return MatcherSettings(
        time_zone=settings.time_zone,
        stranger_rate=settings.recognition.stranger_rate,
        outage_minutes=settings.database.outage_minutes,
        offline_hours=settings.offline_hours,
    )


@contextmanager
def create_matcher(
    file: MatcherFile,
    database: Database,
    name: str,
    settings: MatcherSettings,
    load_bundle: Callable[[int], tuple[RegistryEntry, Bundle]],
    renewer: CertificateRenewer,
    timeouts: CentreTimeouts,
    on_flood: Callable[[str], None] | None = None,
) -> Iterator[MatcherApp]:
    """Yield a matcher that is fitted and registered, but not running.

    Only a centre's own passes `on_flood`, which takes a door's id.
    """
    database.listener.verify_notify_delivery()
    keys, authority = file.keys, CertificateAuthority.from_pem(file.authority.encode())
    cache = SiteCache(database, keys, settings, lambda _: None)
    dependencies = TrainerDependencies(
        load_bundle, FaceRepository(database, keys), settings.stranger_rate
    )
    galleries = GalleryManager(database, dependencies, cache)
    with register_matcher(database, name, is_centre=on_flood is not None) as slot:
        issue = partial(
            authority.issue_client_identity, build_matcher_username(file.site, slot.index)
        )
        tls = renewer.create_tls_context(issue, is_server=False)
        address = BrokerAddress(file.broker_host, file.broker_port, tls)
        on_flood = on_flood or (lambda _: None)
        yield MatcherApp(address, database, keys, slot, cache, galleries, on_flood, timeouts)
