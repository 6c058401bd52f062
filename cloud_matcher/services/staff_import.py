"""Imports a staff list: plans every row against the site, then writes in short transactions."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import cache, cached_property, partial

from cloud_matcher.audit_actions import AuditAction
from cloud_matcher.credentials import list_card_digests
from cloud_matcher.db.entities import list_entities
from cloud_matcher.db.imports import ExistingPerson, load_existing_people, lock_people
from cloud_matcher.db.people import list_tombstones
from cloud_matcher.enrolment.enroller import Enroller
from cloud_matcher.enrolment.files import PhotoFile
from cloud_matcher.errors import CentreError, ConflictError, DatabaseError
from cloud_matcher.keys import KeyLabel
from cloud_matcher.services import people
from cloud_matcher.services.context import AuditedTransaction, ModelContext, ServiceContext
from cloud_matcher.services.enrolment import create_enroller
from cloud_matcher.services.staff_files import ImportOptions, parse_staff_list, save_mapping
from cloud_matcher.services.staff_merge import write_plans
from cloud_matcher.services.staff_photos import RowPhotos
from cloud_matcher.staff_import import list_planning
from cloud_matcher.staff_import.list_planning import ListPlanner, Task
from cloud_matcher.staff_import.outcomes import describe_groups, describe_outcome, list_rejections
from cloud_matcher.staff_import.photo_matching import assign_photos
from cloud_matcher.staff_import.plans import PlanningContext
from cloud_matcher.staff_import.report import FieldChange, ImportReport, Rejection
from cloud_matcher.staff_import.rows import StaffRow
from cloud_matcher.validation import generate_id
from cloud_matcher.workers.pool import MAX_WORKERS

# Each transaction is brief, so that no revocation waits for an import.
_BATCH_SIZE, _PHOTO_BATCH_SIZE = 500, 40
_MAX_PADDED_ID_LENGTH = 12

ProgressCallback = Callable[[int, int], None]


def import_staff(
    context: ModelContext,
    staff_list: bytes,
    photos: Sequence[PhotoFile] | None,
    options: ImportOptions,
    progress: ProgressCallback = lambda _done, _total: None,
) -> ImportReport:
    """Import `staff_list`. Valid rows are taken whatever is wrong with others."""
    return StaffImport(context, staff_list, photos, options).run(progress)


class StaffImport:
    def __init__(
        self,
        context: ModelContext,
        staff_list: bytes,
        photos: Sequence[PhotoFile] | None,
        options: ImportOptions,
    ) -> None:
        """Parse and plan, with no write. Raises CentreError if the list as a whole is unusable."""
        self._context, self._options = context, options
        self._file = parse_staff_list(context, staff_list, options, has_photos=bool(photos))
        self._has_photo_files = photos is not None
        self._assignment = assign_photos(self._file.rows, photos or [])
        self._photos = {
            row.row: RowPhotos(row, self._assignment.by_row[row.row])
            for row in self._file.rows
            if row.row in self._assignment.by_row
        }
        self._import_id: str | None = None
        self._confirmed_ids = _find_person_ids(context, options.confirm)
        self._people = load_existing_people(context.database)
        self._planning = _create_planning_context(context, self._people.values())
        self._site_groups = set(self._planning.group_names.values())
        self._planner = ListPlanner(self._planning, self._confirmed_ids)
        tombstones = set(list_tombstones(context.database))
        self._tasks = self._planner.plan_list(
            self._file.rows, self._people, partial(_was_removed, context, tombstones)
        )
        self._missing = list_planning.list_missing_people(self._tasks, self._people)
        if options.full:
            self._validate_missing_count()
            for person in self._missing:
                self._tasks.append(task := Task(None, [person.id]))
                self._planner.plan_task(task, self._people)

    def list_unconfirmed(self) -> list[FieldChange]:
        return [
            change for task in self._tasks for plan in task.plans for change in plan.unconfirmed
        ]

    def confirm_changes(self, changes: Sequence[FieldChange]) -> None:
        self._confirmed_ids.update(change.person_id for change in changes if change.person_id)

    def run(self, progress: ProgressCallback) -> ImportReport:
        """Write the plans or, in a dry run, only check the photos. Call it once."""
        # Access ends first, which also frees the cards that other rows take over.
        tasks = sorted(self._tasks, key=lambda task: not task.is_destructive)
        batch_size = _PHOTO_BATCH_SIZE if self._photos else _BATCH_SIZE
        with ThreadPoolExecutor(MAX_WORKERS) as threads:
            for start in range(0, len(tasks), batch_size):
                batch = tasks[start : start + batch_size]
                if self._photos:
                    list(threads.map(partial(self._process_photos, self._enroller), batch))
                progress(start + len(batch), len(tasks))
                self._write_batch(batch)
        if not self._options.dry_run:
            save_mapping(self._context, self._file)
        return self._build_report()

    @cached_property
    def _enroller(self) -> Enroller:
        return create_enroller(self._context)

    def _validate_missing_count(self) -> None:
        imported_count, limit = (
            len(list_planning.list_imported_people(self._people)),
            self._options.max_missing,
        )
        if limit is None:
            limit = list_planning.compute_missing_limit(imported_count) if self._file.rows else 0
        if len(self._missing) > limit:
            raise ConflictError(
                f"nothing was imported: the list lacks {len(self._missing):,} of the"
                f" {imported_count:,} imported people, over the limit of {limit:,}, so it may be"
                f" truncated. If they have all left, add --max-missing {len(self._missing)}"
            )

    def _process_photos(self, enroller: Enroller, task: Task) -> None:
        if task.row and not task.row.errors and (photos := self._photos.get(task.row.row)):
            photos.extract_features(enroller, self._context.keys, task.plans[0].before)

    def _write_batch(self, batch: Sequence[Task]) -> None:
        is_dry_run = self._options.dry_run
        with self._context.begin_transaction(commit=not is_dry_run) as transaction:
            # Planned again under a lock, since an operator may have changed someone meanwhile.
            person_ids = [person_id for task in batch for person_id in task.person_ids]
            lock_people(transaction, person_ids)
            current = load_existing_people(transaction, person_ids)
            for task in batch:
                if task.person_ids:
                    self._planner.plan_task(task, current)
            if not is_dry_run:
                self._write_tasks(transaction, batch, current)
            for task in batch:
                if task.row and not task.row.errors and (photos := self._photos.get(task.row.row)):
                    if is_dry_run:
                        write_plans(
                            transaction,
                            self._context.keys,
                            [task.plans[0].without_cards()],
                            self._planning.now,
                        )
                    photos.enrol_photos(transaction, self._enroller, task.plans[0])
            if transaction.audit_entries and not is_dry_run:
                self._link_audit_entries(transaction)

    def _write_tasks(
        self,
        transaction: AuditedTransaction,
        tasks: Sequence[Task],
        current: dict[str, ExistingPerson],
    ) -> None:
        """Write `tasks` together or, if one breaks a constraint, one by one."""
        try:
            with transaction.savepoint() as savepoint:
                plans = [plan for task in tasks for plan in task.plans]
                write_plans(savepoint, self._context.keys, plans, self._planning.now)
        except DatabaseError:
            raise
        except CentreError as error:
            if len(tasks) > 1:
                for task in tasks:
                    self._write_tasks(transaction, [task], current)
            elif (row := tasks[0].row) and not row.errors:
                row.errors.append(str(error))
                self._planner.plan_task(tasks[0], current)
                self._write_tasks(transaction, tasks, current)
            else:
                raise

    def _link_audit_entries(self, transaction: AuditedTransaction) -> None:
        if self._import_id is None:
            self._import_id = generate_id()
            transaction.add_audit_entry(
                AuditAction.PEOPLE_IMPORT, rows=len(self._file.rows), full=self._options.full
            )
            transaction.audit_entries.insert(0, transaction.audit_entries.pop())
        transaction.audit_entries[:] = [
            entry._replace(details={**entry.details, "import": self._import_id})
            for entry in transaction.audit_entries
        ]

    def _build_report(self) -> ImportReport:
        report = ImportReport(
            self._options.dry_run,
            unconfirmed=self.list_unconfirmed(),
            notes=list(self._file.notes),
            missing_count=len(self._missing),
            import_id=self._import_id,
        )
        plans = [plan for task in self._tasks for plan in task.plans]
        changes = (change for plan in plans for change in plan.changes)
        report.changes = sorted(changes, key=lambda change: not change.is_destructive)
        for task in self._tasks:
            if task.row:
                photos = self._photos.get(task.row.row)
                report.rows.append(describe_outcome(task.row, task.plans))
                report.rejections += list_rejections(
                    task.row, task.plans, photos.errors if photos else {}
                )
            if task.row and not task.row.errors:
                report.notes += [
                    f"Row {task.row.row} takes a card from {name}, whose access has ended."
                    for name in task.previous_holders
                ]
        for row, name in self._assignment.missing if self._has_photo_files else ():
            report.rejections.append(Rejection(row.row, row.name, name, "there is no such file"))
        report.rejections += [
            Rejection(None, None, *item) for item in self._assignment.unmatched_files.items()
        ]
        report.notes += describe_groups(plans, self._site_groups)
        if self._missing and not self._options.full:
            report.notes.append(
                f"Imported people not in this list, who keep their access: "
                f"{len(self._missing):,}. If the list is everyone, add --full."
            )
        return report


def _create_planning_context(
    context: ServiceContext, existing_people: Collection[ExistingPerson]
) -> PlanningContext:
    stored_digests = {
        bytes.fromhex(digest)
        for person in existing_people
        for digest in (*person.cards, *person.baseline.get("retired_cards", ()))
    }

    @cache
    def list_hex_digests(number: str) -> list[str]:
        return [digest.hex() for digest in list_card_digests(context.keys, number, stored_digests)]

    group_names = {
        group.name.casefold(): group.name for group in list_entities(context.database, "group")
    }
    default_group = group_names.get(people.DEFAULT_GROUP.casefold())
    return PlanningContext(
        datetime.now(UTC),
        context.time_zone,
        group_names,
        [default_group] if default_group else [],
        list_hex_digests,
        lambda number: context.keys.compute_digest(
            KeyLabel.IMPORTED_PANEL_NUMBER, number.encode()
        ).hex(),
    )


def _find_person_ids(context: ServiceContext, references: Collection[str]) -> set[str]:
    return {people.get_person(context.database, reference).id for reference in references}


def _was_removed(context: ServiceContext, tombstones: set[bytes], row: StaffRow) -> bool:
    """Whether `row` is about a removed person, whose staff id may have had other leading zeros."""
    staff_ids: set[str | None] = {row.staff_id}
    if tombstones and row.staff_id and row.staff_id.isdecimal():
        digits = row.staff_id.lstrip("0")
        staff_ids |= {digits.zfill(length) for length in range(1, _MAX_PADDED_ID_LENGTH + 1)}
    return bool(tombstones) and any(
        people.has_tombstone(context.keys, tombstones, row.name, staff_id) for staff_id in staff_ids
    )
