"""Which of the registry's bundles are in use, approved or retired."""

from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from cloud_matcher.db.access import DOOR_OFFLINE_TIMEOUT
from cloud_matcher.db.connection import Executor, Transaction
from model_registry.registry import Registry, RegistryEntry


class SiteModel(NamedTuple):
    version: int
    previous: int | None


class RetiredBundle(NamedTuple):
    version: int
    replaced_by: int | None
    age: timedelta
    deleted: bool


class RunningVersion(NamedTuple):
    version: int
    door: str
    online: bool


class ServedBundle(NamedTuple):
    version: int
    is_approved: bool


class RebuildProgress(NamedTuple):
    processed_count: int
    photo_count: int


@dataclass(frozen=True)
class MissingTemplate:
    """A person none of whose photos gives a template in some feature space."""

    person_id: str
    name: str
    staff_id: str | None
    problem: str


def lock_model_assignments(transaction: Transaction) -> None:
    """Acquire the advisory lock that serialises every change to the versions that doors run."""
    transaction.acquire_advisory_lock("models", idle_timeout_seconds=30)


def get_site_model(executor: Executor) -> SiteModel:
    return executor.fetch_all(SiteModel, "get_site_model")[0]


def set_site_model(executor: Executor, version: int, previous: int | None) -> None:
    executor.execute("set_site_model", version, previous)


def set_pinned_version(executor: Executor, door_id: str, version: int | None) -> None:
    executor.execute("set_pinned_version", version, door_id)


def approve_bundle(executor: Executor, version: int) -> None:
    """Record that `version` has passed preflight, so that doors may run it."""
    executor.execute("approve_bundle", version)


def is_bundle_approved(executor: Executor, version: int) -> bool:
    return bool(executor.fetch_scalar("is_bundle_approved", version))


def list_desired_versions(executor: Executor) -> set[int]:
    """Return the versions that are current, pinned or being rolled out."""
    return set(executor.fetch_column("list_desired_versions"))


def list_running_versions(executor: Executor) -> list[RunningVersion]:
    """Return the version that each door last reported."""
    return executor.fetch_all(RunningVersion, "list_running_versions", DOOR_OFFLINE_TIMEOUT)


def list_served_bundles(executor: Executor) -> dict[int, bool]:
    """Return whether each undeleted version that is desired or running is approved."""
    return dict(executor.fetch_all(ServedBundle, "list_served_bundles"))


def load_offline_face_versions(executor: Executor) -> dict[str, int]:
    """Return the version that each door with `offline = faces` last reported, by door id."""
    versions: dict[str, int] = executor.fetch_scalar("load_offline_face_versions")
    return versions or {}


def list_retired_bundles(executor: Executor) -> dict[int, RetiredBundle]:
    bundles = executor.fetch_all(RetiredBundle, "list_retired_bundles")
    return {bundle.version: bundle for bundle in bundles}


def list_deleted_versions(executor: Executor) -> set[int]:
    return {bundle.version for bundle in list_retired_bundles(executor).values() if bundle.deleted}


def retire_bundle(executor: Executor, version: int, *, deleted: bool) -> None:
    executor.execute("retire_bundle", version=version, deleted=deleted)


def replace_bundle(executor: Executor, version: int, replacement: int) -> None:
    """Retire `version`, and point the site, pins and the active rollout at `replacement`."""
    executor.execute("replace_bundle", old=version, new=replacement)


def delete_bundle(executor: Executor, registry: Registry, version: int) -> None:
    """Delete the data of `version`. Mark it as deleted first, so that a crash here is retried."""
    spaces = {entry.version: entry.manifest.feature_space for entry in registry.list_entries()}
    if (space := spaces.pop(version, None)) not in spaces.values():
        _delete_feature_space(executor, space)
    executor.execute("delete_classifier", version)
    delete_bundle_copy(executor, version)
    registry.remove_bundle(version)


def has_photos(executor: Executor) -> bool:
    return bool(executor.fetch_scalar("has_photos"))


def has_deleted_photos(executor: Executor, entry: RegistryEntry) -> bool:
    """Return whether the basis of `entry` was fitted on a photo that has since been deleted.

    A basis retains information about every face that it was fitted on, so it must be deleted too.
    """
    photo_ids = [photo_id for ids in entry.fitted_on.values() for photo_id in ids]
    return bool(photo_ids and executor.fetch_scalar("has_deleted_photos", ids=photo_ids))


def count_enrolled_people(executor: Executor) -> int:
    return int(executor.fetch_scalar("count_enrolled_people"))


def count_people_with_templates(executor: Executor, feature_space: str) -> int:
    return int(executor.fetch_scalar("count_people_with_templates", feature_space))


def get_rebuild_progress(executor: Executor, feature_space: str) -> RebuildProgress:
    """Count the photos that have a template in `feature_space`, or are unusable in it."""
    return executor.fetch_all(RebuildProgress, "get_rebuild_progress", space=feature_space)[0]


def list_missing_templates(executor: Executor, feature_space: str) -> list[MissingTemplate]:
    return executor.fetch_all(MissingTemplate, "list_missing_templates", feature_space)


def list_offline_face_doors(executor: Executor) -> list[str]:
    """Return the names of the unpinned doors that match faces while offline."""
    return executor.fetch_column("list_offline_face_doors")


def _delete_feature_space(executor: Executor, feature_space: str | None) -> None:
    executor.execute("delete_feature_space", space=feature_space)


def delete_bundle_copy(executor: Executor, version: int) -> None:
    executor.execute("delete_bundle_copy", version)
