"""Connecting the override relay to the broker, for a running centre or one that stands by."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

from broker.mqtt_client import BrokerAddress
from broker.topics import build_matcher_username
from cloud_matcher.cache.site import SiteCache
from cloud_matcher.matcher.override_relay import OverrideRelay
from infra.runtime.certificates import CertificateRenewer
from infra.servers.mosquitto import MosquittoConfig
from infra.site.context import open_override_store
from infra.site.directory import Site


@contextmanager
def open_override_relay(
    site: Site,
    slot_index: int,
    renewer: CertificateRenewer,
    cache: SiteCache | None = None,
    is_matcher_answering: Callable[[], bool] = lambda: False,
) -> Iterator[OverrideRelay]:
    """Yield a relay that connects under the name of the matcher slot `slot_index`."""
    username = build_matcher_username(site.settings.id, slot_index)
    issue = partial(site.authority.issue_client_identity, username)
    tls = renewer.create_tls_context(issue, is_server=False)
    address = BrokerAddress(MosquittoConfig(site).host, site.settings.broker.port, tls)
    relay = OverrideRelay(
        open_override_store(site), site.keys, address, username, cache, is_matcher_answering
    )
    relay.client.open()
    with closing(relay.client):
        yield relay
