"""Stores what the door knows of the site's revocations, so that it can detect a stale centre."""

from contextlib import suppress
from pathlib import Path

from pydantic import Field

from broker.errors import WireError
from broker.messages import (
    MAX_RESTORE_CHECKPOINTS,
    AuditSequence,
    CheckpointProof,
    DesiredState,
    MsgpackModel,
)
from model_registry.files import write_atomically


class _CheckpointFile(MsgpackModel):
    """Both mappings are by the unverified restore that the site had then, or "0" for none."""

    by_restore: dict[str, AuditSequence] = Field(default={}, max_length=MAX_RESTORE_CHECKPOINTS)
    proofs: dict[str, CheckpointProof] = Field(default={}, max_length=MAX_RESTORE_CHECKPOINTS)
    last_revocation: AuditSequence = 0
    override_ids: list[str] = Field(default=[])


class CheckpointStore:
    """Writes to disk, since whatever destroys the centre may also cut the door's power."""

    def __init__(self, state_directory: Path, door_id: str) -> None:
        self._path = state_directory / f"witness-{door_id}"
        self._file = _CheckpointFile()
        with suppress(OSError, WireError):
            self._file = _CheckpointFile.unpack(self._path.read_bytes())
        self._saved_file = self._file

    @property
    def last_revocation(self) -> int:
        return self._file.last_revocation

    @property
    def override_ids(self) -> list[str]:
        """The overrides that the door has heard of, and whose commits it has not."""
        return self._file.override_ids

    def merge_override_ids(self, desired_state: DesiredState) -> list[str]:
        """Return what `override_ids` becomes once `desired_state` is saved."""
        retained = set(self.override_ids).difference(desired_state.committed_override_ids)
        return sorted(retained.union(desired_state.override_ids))

    def list_checkpoints(self) -> list[int]:
        return list(self._file.by_restore.values())

    def list_proofs(self) -> list[bytes]:
        return list(self._file.proofs.values())

    def is_superseded_by(self, desired_state: DesiredState) -> bool:
        """Return whether the site has abandoned the history that this store records."""
        return desired_state.superseded_revocation == self.last_revocation

    def save_checkpoint(self, desired_state: DesiredState) -> None:
        """Persist the checkpoint, last revocation and overrides of `desired_state`, if newer."""
        base = self._file
        if self.is_superseded_by(desired_state):
            base = _truncate_history(base, desired_state.last_revocation)
        overrides = {"override_ids": self.merge_override_ids(desired_state)}
        self._save_file(_merge_state(base, desired_state).model_copy(update=overrides))

    def save_revocation(self, last_revocation: int) -> None:
        self._save_file(self._file.model_copy(update={"last_revocation": last_revocation}))

    def _save_file(self, file: _CheckpointFile) -> None:
        self._file = file
        if self._file != self._saved_file:
            with suppress(OSError):  # the next desired state retries the write
                write_atomically(self._path, self._file.pack())
                self._saved_file = self._file


def _truncate_history(file: _CheckpointFile, last_revocation: int) -> _CheckpointFile:
    """Drop what lies beyond `last_revocation`. Earlier checkpoints can still expose a restore."""
    retained = {key: value for key, value in file.by_restore.items() if value <= last_revocation}
    return _CheckpointFile(by_restore=retained, proofs=file.proofs)


def _merge_state(file: _CheckpointFile, state: DesiredState) -> _CheckpointFile:
    checkpoints, proofs = dict(file.by_restore), dict(file.proofs)
    key = str(state.unverified_restore or 0)
    # Older ones are retained while a restore is unverified, as the site may be restored again.
    replaced_keys = checkpoints.keys() & {key} if state.unverified_restore else set(checkpoints)
    checkpoint = state.restore_checkpoint
    if checkpoint and all(checkpoint >= checkpoints[other] for other in replaced_keys):
        for other in replaced_keys:
            del checkpoints[other]
            proofs.pop(other, None)
        checkpoints[key] = checkpoint
        if state.checkpoint_proof:
            proofs[key] = state.checkpoint_proof
    newest = dict(list(checkpoints.items())[-MAX_RESTORE_CHECKPOINTS:])
    return _CheckpointFile(
        by_restore=newest,
        proofs={other: proof for other, proof in proofs.items() if other in newest},
        last_revocation=max(file.last_revocation, state.last_revocation),
    )
