"""The cache's freshness, with no broker to deliver any matcher's heartbeat."""

import threading

from cloud_matcher.cache import site as site_module
from cloud_matcher.services import people
from infra.runtime.matcher_factory import build_matcher_settings


def test_cache_is_stale_until_it_has_loaded_revocation_made_during_startup(empty_site, monkeypatch):
    context, stop, stale_reasons = empty_site.context, threading.Event(), []
    person_id, _ = empty_site.issue_card()
    settings = build_matcher_settings(empty_site.site.settings)
    cache = site_module.SiteCache(context.database, context.keys, settings, lambda _: None)
    people.remove_person(context, person_id)  # as while a matcher fits its galleries
    load_cardholders = site_module.load_cardholders

    def record_stale_reason(*arguments):
        stale_reasons.append(cache.freshness.stale_reason)
        stop.set()
        return load_cardholders(*arguments)

    monkeypatch.setattr(site_module, "load_cardholders", record_stale_reason)
    cache.sync_access(lambda _: None, stop)
    assert "revocation" in stale_reasons[0]
    assert person_id not in cache.cardholders
    assert cache.freshness.stale_reason is None
