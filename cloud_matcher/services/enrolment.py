"""Enrolling a face, from photo files or from a door's camera."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Literal
from uuid import UUID, uuid4

from cloud_matcher.audit_actions import AuditAction
from cloud_matcher.db import enrolments as enrolments_db
from cloud_matcher.db.connection import Executor
from cloud_matcher.db.doors import Door
from cloud_matcher.db.enrolments import REQUIRED_CAPTURE_COUNT, StoredEnrolment
from cloud_matcher.db.faces import NewPhoto
from cloud_matcher.db.people import Person
from cloud_matcher.db.rollouts import list_door_model_statuses
from cloud_matcher.enrolment.enroller import MAX_PHOTOS_PER_PERSON, Enroller
from cloud_matcher.enrolment.files import PhotoFile
from cloud_matcher.errors import ConflictError, NotFoundError, PhotoError, WorkerError
from cloud_matcher.services import doors, people
from cloud_matcher.services.context import AuditedTransaction, ModelContext, ServiceContext
from cloud_matcher.services.people import PersonUpdate
from cloud_matcher.timeouts import ENROLMENT_DURATION
from cloud_matcher.validation import MAX_NOTE_LENGTH, normalise_text

EnrolmentState = Literal["waiting", "ready", "lapsed"]


@dataclass(frozen=True)
class EnrolmentSession:
    """An enrolment at a door. Nobody is enrolled until an administrator finishes it."""

    id: UUID
    door: str
    person_id: str
    state: EnrolmentState
    photos: int
    ends_at: datetime


@dataclass(frozen=True)
class PhotoCheckResult:
    usable: bool
    problem: str | None


def enrol_from_files(
    context: ModelContext,
    subject: str | PersonUpdate,
    consent: str,
    files: Sequence[PhotoFile],
    *,
    replace: bool = False,
) -> Person:
    """Enrol `subject`, a person's reference or a new person's details, from all of `files`.

    Raises PhotoError, and writes nothing, if any file is unusable.
    """
    consent = _normalise_consent(consent)
    if not 1 <= len(files) <= MAX_PHOTOS_PER_PERSON:
        raise PhotoError(f"give 1 to {MAX_PHOTOS_PER_PERSON} photos, not {len(files)}")
    enroller = create_enroller(context)
    # The names are numbered, since phones upload every photo under the same name.
    readers = {f"{number}. {file.name}": file.read for number, file in enumerate(files, 1)}
    photos = _extract_all_features(readers, enroller.extract_features)
    with context.begin_transaction() as transaction:
        if isinstance(subject, str):
            person = _lock_enrollable_person(transaction, subject, replace=replace)
        else:
            person = people.create_person(context, transaction, subject)
        enroller.enrol_person(transaction, person.id, person.name, consent, photos)
        transaction.add_audit_entry(_get_audit_action(person), person.id, photos=len(photos))
        return people.get_person(transaction, person.id)


def check_photo(context: ModelContext, file: PhotoFile) -> PhotoCheckResult:
    """Return whether `file` is usable for enrolment, without storing it."""
    try:
        create_enroller(context).extract_features(file.read())
    except PhotoError as error:
        return PhotoCheckResult(usable=False, problem=str(error))
    return PhotoCheckResult(usable=True, problem=None)


def get_door_with_camera(context: ServiceContext, reference: str) -> Door:
    """Return the door `reference`. Raises ConflictError if it is offline or has no camera."""
    door = doors.get_online_door(context, reference)
    statuses = list_door_model_statuses(context.database, None)
    if any(status.id == door.id and status.has_no_camera for status in statuses):
        raise ConflictError(f"{door.name} has no camera")
    return door


def begin_session(
    context: ServiceContext,
    reference: str,
    door_reference: str,
    consent: str,
    *,
    replace: bool = False,
) -> EnrolmentSession:
    """Start a session that enrols the person `reference` at the door `door_reference`.

    For ENROLMENT_DURATION the door photographs any lone visitor, and grants no face access.
    """
    session_id, door = uuid4(), get_door_with_camera(context, door_reference)
    with context.begin_transaction() as transaction:
        person = _lock_enrollable_person(transaction, reference, replace=replace)
        enrolments_db.delete_expired_enrolment(transaction, door.id)
        enrolments_db.insert_enrolment(
            transaction,
            session_id,
            door.id,
            person.id,
            _normalise_consent(consent),
            ENROLMENT_DURATION,
        )
        transaction.add_audit_entry(AuditAction.ENROLMENT_BEGIN, person.id, door=door.name)
        return _build_session(session_id, _load_enrolment(context, transaction, session_id))


def get_session(context: ServiceContext, session_id: UUID) -> EnrolmentSession:
    return _build_session(session_id, _load_enrolment(context, context.database, session_id))


def get_session_photo(context: ServiceContext, session_id: UUID) -> bytes:
    """Return the newest photo of `session_id`, so that the administrator can see who it shows."""
    with context.begin_transaction() as transaction:
        stored = _load_enrolment(context, transaction, session_id)
        if not stored.crops:
            raise NotFoundError("the door has taken no photo yet")
        transaction.add_audit_entry(
            AuditAction.ENROLMENT_VIEW, stored.person_id, door=stored.door_name
        )
        return stored.crops[-1]


def finish_session(context: ModelContext, session_id: UUID) -> Person:
    stored = _load_enrolment(context, context.database, session_id)
    if len(stored.crops) < REQUIRED_CAPTURE_COUNT:
        raise ConflictError(
            f"the door has taken {len(stored.crops)} of {REQUIRED_CAPTURE_COUNT} photos"
        )
    enroller = create_enroller(context)
    readers = {
        f"photo {number}": partial(bytes, crop) for number, crop in enumerate(stored.crops, 1)
    }
    photos = _extract_all_features(readers, partial(enroller.extract_features, is_crop=True))
    with context.begin_transaction() as transaction:
        person = people.lock_person(transaction, stored.person_id)
        if not enrolments_db.delete_enrolment(transaction, session_id):
            raise NotFoundError("that enrolment has just been cancelled")
        enroller.enrol_person(transaction, person.id, person.name, stored.consent, photos)
        action = _get_audit_action(person)
        transaction.add_audit_entry(action, person.id, photos=len(photos), door=stored.door_name)
        return people.get_person(transaction, person.id)


def cancel_session(context: ServiceContext, session_id: UUID) -> None:
    with context.begin_transaction() as transaction:
        stored = _load_enrolment(context, transaction, session_id)
        enrolments_db.delete_enrolment(transaction, session_id)
        transaction.add_audit_entry(
            AuditAction.ENROLMENT_CANCEL, stored.person_id, door=stored.door_name
        )


def create_enroller(context: ModelContext) -> Enroller:
    return Enroller(context.registry, context.get_current_model(), context.keys)


def _get_audit_action(person: Person) -> AuditAction:
    return AuditAction.FACE_REPLACE if person.photos else AuditAction.FACE_ENROL


def _normalise_consent(text: str) -> str:
    return normalise_text(text, "the consent record", MAX_NOTE_LENGTH)


def _lock_enrollable_person(
    transaction: AuditedTransaction, reference: str, *, replace: bool
) -> Person:
    person = people.lock_person(transaction, reference)
    if person.photos and not replace:
        raise ConflictError(
            f"{person.name} is enrolled already. To give them new photos, ask to replace theirs;"
            " someone else of that name needs a staff id"
        )
    return person


def _extract_all_features(
    readers: Mapping[str, Callable[[], bytes]], extract_features: Callable[[bytes], NewPhoto]
) -> dict[str, NewPhoto]:
    photos, errors = {}, []
    for name, read_image in readers.items():
        try:
            photos[name] = extract_features(read_image())
        except PhotoError as error:
            errors.append(f"\n  {name}: {error}")
        except WorkerError as error:
            raise WorkerError(f"nobody was enrolled. While reading {name}, {error}") from error
    if errors:
        raise PhotoError("nobody was enrolled. Replace or leave out:" + "".join(errors))
    return photos


def _load_enrolment(
    context: ServiceContext, executor: Executor, session_id: UUID
) -> StoredEnrolment:
    if stored := enrolments_db.find_enrolment(executor, context.keys, session_id):
        return stored
    raise NotFoundError("there is no such enrolment: it was finished or cancelled, or has lapsed")


def _build_session(session_id: UUID, stored: StoredEnrolment) -> EnrolmentSession:
    photo_count = len(stored.crops)
    state: EnrolmentState = "ready"
    if photo_count < REQUIRED_CAPTURE_COUNT:
        state = "waiting" if datetime.now(UTC) < stored.ends_at else "lapsed"
    return EnrolmentSession(
        session_id, stored.door_name, stored.person_id, state, photo_count, stored.ends_at
    )
