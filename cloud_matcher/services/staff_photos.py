"""Extracts the features of a staff list's photos, and enrols them."""

from dataclasses import dataclass, field

from cloud_matcher.audit_actions import AuditAction
from cloud_matcher.db.faces import NewPhoto
from cloud_matcher.db.imports import ExistingPerson, update_baseline
from cloud_matcher.enrolment.enroller import MAX_PHOTOS_PER_PERSON, Enroller
from cloud_matcher.enrolment.files import PhotoFile
from cloud_matcher.errors import PhotoError, WorkerError
from cloud_matcher.keys import KeyLabel, SiteKeys
from cloud_matcher.services.context import AuditedTransaction
from cloud_matcher.staff_import.plans import PersonPlan
from cloud_matcher.staff_import.rows import StaffRow

_WITHDRAWN = "they have withdrawn their consent; enrol them by hand if they give it again"


@dataclass
class RowPhotos:
    row: StaffRow
    files: list[PhotoFile]
    errors: dict[str, str] = field(default_factory=dict)
    """By file name."""

    _photos: dict[str, NewPhoto] = field(default_factory=dict)
    _digests: set[str] = field(default_factory=set)

    def extract_features(
        self, enroller: Enroller, keys: SiteKeys, person: ExistingPerson | None
    ) -> None:
        """Process the files if they differ from the last import's. Thread-safe."""
        baseline = person.baseline if person else {}
        if reason := self._find_error(is_withdrawn=bool(baseline.get("withdrawn"))):
            self.errors = dict.fromkeys((file.name for file in self.files), reason)
            return
        try:
            self._extract_if_changed(enroller, keys, set(baseline.get("photos", ())))
        except WorkerError as error:
            # A partial set would replace the person's enrolled photos.
            self._photos = {}
            message = f"{error}, so none of their photos was used; import them again"
            self.errors = dict.fromkeys((file.name for file in self.files), message) | self.errors

    def _extract_if_changed(
        self, enroller: Enroller, keys: SiteKeys, known_digests: set[str]
    ) -> None:
        unchanged = []
        for file in self.files:
            try:
                content = file.read()
                digest = keys.compute_digest(KeyLabel.IMPORTED_PHOTO, content).hex()
                if digest in known_digests - self._digests:
                    unchanged.append((file.name, content))
                elif digest not in self._digests:
                    self._photos[file.name] = enroller.extract_features(content)
                self._digests.add(digest)
            except PhotoError as error:
                self.errors[file.name] = str(error)
        # Files that are merely absent this time take nothing away.
        for name, content in unchanged if self._photos else ():
            try:
                self._photos[name] = enroller.extract_features(content)
            except PhotoError as error:
                self.errors[name] = str(error)

    def enrol_photos(
        self, transaction: AuditedTransaction, enroller: Enroller, plan: PersonPlan
    ) -> None:
        """Enrol the processed photos for the person of the written `plan`, and release them."""
        photos, self._photos, person = self._photos, {}, plan.after
        if not photos:
            return
        try:
            # Consent may have been withdrawn while the photos were being processed.
            if person.baseline.get("withdrawn"):
                raise PhotoError(_WITHDRAWN)
            with transaction.savepoint() as savepoint:
                enroller.enrol_person(
                    savepoint, person.id, person.name, self.row.consent or "", photos
                )
                savepoint.add_audit_entry(
                    AuditAction.FACE_REPLACE if person.has_face else AuditAction.FACE_ENROL,
                    person.id,
                    photos=len(photos),
                )
                update_baseline(savepoint, person.id, photos=sorted(self._digests))
        except PhotoError as error:
            self.errors |= dict.fromkeys(photos, str(error))
        else:
            old = "enrolled" if person.has_face else "none"
            plan.changes.append(
                plan.describe_change(
                    "photos", old, f"{len(photos)} enrolled", is_destructive=person.has_face
                )
            )

    def _find_error(self, *, is_withdrawn: bool) -> str | None:
        if self.row.declined:
            return "they declined face entry, so it was not used; delete it"
        if not self.row.consent:
            return "their row records no consent"
        if is_withdrawn:
            return _WITHDRAWN
        if len(self.files) > MAX_PHOTOS_PER_PERSON:
            return f"they have {len(self.files)} photos, and the limit is {MAX_PHOTOS_PER_PERSON}"
        return None
