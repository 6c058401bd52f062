"""Rejects messages from a matcher that lacks a revocation or an override that the door knows."""

from broker.messages import AccessResponse, DesiredState
from broker.peer_messages import compute_override_tag
from broker.reasons import Reason
from edge_agent.uplink.checkpoints import CheckpointStore
from edge_agent.uplink.offline_list_store import OfflineListStore


class RevocationGuard:
    """A door hears of a revocation in a desired state, or in an offline list."""

    def __init__(self, checkpoint_store: CheckpointStore, list_store: OfflineListStore) -> None:
        self._checkpoint_store = checkpoint_store
        self._list_store = list_store
        list_store.require_revocation(checkpoint_store.last_revocation)
        list_store.require_override_tag(compute_override_tag(checkpoint_store.override_ids))

    def is_stale_grant(self, response: AccessResponse) -> bool:
        """A matcher of 0.2.0 states no `last_revocation`, and is trusted for revocations."""
        held_tag = compute_override_tag(self._checkpoint_store.override_ids)
        lacks_override = held_tag not in (None, response.override_tag)
        return response.granted and (lacks_override or self._is_stale(response.last_revocation))

    def is_stale_state(self, desired_state: DesiredState) -> bool:
        """A lockdown is never stale: a site that is held for having lost a revocation sends one."""
        store = self._checkpoint_store
        known_ids = {*desired_state.override_ids, *desired_state.committed_override_ids}
        lacks_override = not known_ids.issuperset(store.override_ids)
        is_behind = self._is_stale(desired_state.last_revocation)
        lacks_revocation = is_behind and not store.is_superseded_by(desired_state)
        is_lockdown = desired_state.effective_mode == Reason.LOCKDOWN
        return (lacks_override or lacks_revocation) and not is_lockdown

    def update_list(self, desired_state: DesiredState, nonce_age_seconds: float) -> None:
        """Apply an accepted `desired_state` to the list. Call it before saving the checkpoint."""
        known_revocation = self._checkpoint_store.last_revocation
        if self._checkpoint_store.is_superseded_by(desired_state):
            self._list_store.delete_list()
            known_revocation = 0
        self._list_store.require_revocation(max(known_revocation, desired_state.last_revocation))
        override_ids = self._checkpoint_store.merge_override_ids(desired_state)
        self._list_store.require_override_tag(compute_override_tag(override_ids))
        if desired_state.list_delta:
            self._list_store.submit_delta(desired_state.list_delta, nonce_age_seconds)

    def save_listed_revocation(self) -> None:
        """Retain a revocation that came only in a list, so that no older list can replace it."""
        if (listed := self._get_listed_revocation()) > self._checkpoint_store.last_revocation:
            self._list_store.require_revocation(listed)
            self._checkpoint_store.save_revocation(listed)

    def _get_listed_revocation(self) -> int:
        cached = self._list_store.cached
        return (cached and cached.offline_list.last_revocation) or 0

    def _is_stale(self, last_revocation: int | None) -> bool:
        required = max(self._checkpoint_store.last_revocation, self._get_listed_revocation())
        return last_revocation is not None and last_revocation < required
