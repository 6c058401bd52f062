"""Storing overrides, and ordering them against lifts."""

import pytest

from cloud_matcher.errors import CentreError, ConflictError, DatabaseError
from cloud_matcher.overrides.reserved_file import ReservedFile
from cloud_matcher.overrides.store import Confirmations, OverrideStore
from cloud_matcher.services import door_commands, lockdown, overrides, people
from cloud_matcher.services.overrides import OverrideContext


@pytest.fixture
def disconnected_context(empty_site, monkeypatch):
    def connect():
        raise DatabaseError("database: connection refused")

    monkeypatch.setattr(overrides, "DATABASE_TIMEOUT_SECONDS", 0)
    return OverrideContext("Gus", empty_site.context.overrides, connect)


def list_scopes(site):
    return site.execute_sql("SELECT scope FROM lockdowns")


def test_reserved_file_is_rewritten_in_place_and_survives_a_torn_write(empty_site, tmp_path):
    path = tmp_path / "file"
    file = ReservedFile(path, empty_site.site.keys, Confirmations)
    file.write(Confirmations())
    before = path.stat()
    file.write(content := Confirmations(door_ids={"override": ["door"] * 1000}))
    assert (path.stat().st_ino, path.stat().st_size) == (before.st_ino, before.st_size)
    assert b"door" * 2 not in path.read_bytes().replace(b'","', b"")
    path.write_bytes(path.read_bytes()[:100])
    assert file.read() == content


def test_lockdown_with_no_centre_is_reported_as_stored_and_a_later_lift_ends_it(
    empty_site, disconnected_context
):
    with pytest.raises(CentreError, match="stored, but no door has received it"):
        lockdown.lock_down(disconnected_context)
    door_commands.set_lockdown(empty_site.context, lift=True)
    overrides.commit_pending_overrides(empty_site.context)
    assert list_scopes(empty_site) == []
    actions = empty_site.execute_sql("SELECT actor, action FROM audit ORDER BY position")[-2:]
    assert actions == [("Gus", "lockdown.begin"), ("Tester", "lockdown.lift")]


def test_lift_that_was_blocked_does_not_end_a_later_lockdown(empty_site, monkeypatch):
    prepare_reversal = overrides.prepare_reversal

    def lock_down_while_blocked(context):
        requested_at = prepare_reversal(context)
        door_commands.set_lockdown(context)
        return requested_at

    with monkeypatch.context() as patch:
        patch.setattr(overrides, "prepare_reversal", lock_down_while_blocked)
        with pytest.raises(ConflictError, match="a new lockdown began"):
            door_commands.set_lockdown(empty_site.context, lift=True)
    assert list_scopes(empty_site) == [("site",)]
    door_commands.set_lockdown(empty_site.context, lift=True)


def test_lockdown_is_committed_even_if_it_cannot_be_stored(empty_site, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(OverrideStore, "add_pending", raise_disk_full)
    door_commands.set_lockdown(empty_site.context)
    assert list_scopes(empty_site) == [("site",)]
    door_commands.set_lockdown(empty_site.context, lift=True)


def test_suspension_of_a_since_removed_person_is_still_audited(empty_site, disconnected_context):
    context = empty_site.context
    person = people.add_person(context, {"name": "Leaver"})
    context.overrides.save_names(context.database)
    with pytest.raises(CentreError, match="stored"):
        overrides.suspend_person(disconnected_context, "leaver")
    people.remove_person(context, person.id)
    overrides.commit_pending_overrides(context)
    assert context.overrides.list_pending() == []
    entry = empty_site.execute_sql("SELECT actor, person_id FROM audit ORDER BY position")[-1]
    assert entry == ("Gus", person.id)
