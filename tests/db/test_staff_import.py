"""Importing a staff list and photos into a site."""

import json
import shutil

import pytest

from cloud_matcher.enrolment.enroller import Enroller
from cloud_matcher.enrolment.files import PhotoFile
from cloud_matcher.errors import WorkerError
from cloud_matcher.services import credentials, people, privacy, staff_import
from cloud_matcher.services.audit import verify_audit_log
from cloud_matcher.services.staff_files import ImportOptions
from tests.harness.staff_lists import STAFF_LIST, STAFF_PHOTOS, list_people_by_key


def test_import_dry_run_reports_same_result_without_writing(
    empty_site, import_staff_list, monkeypatch
):
    monkeypatch.setattr(staff_import, "_PHOTO_BATCH_SIZE", 1)
    text, photos = STAFF_LIST + "Alias,4,New,,,yes,\n", [*STAFF_PHOTOS, ("4", 5)]
    before = empty_site.dump_tables()
    dry_run_report = import_staff_list(text, photos, "--dry-run", succeeds=False)
    assert empty_site.dump_tables() == before
    assert "enrolled already, as Ada" in dry_run_report
    assert dry_run_report.replace(
        "This was a dry run: nothing was changed.\n", ""
    ) == import_staff_list(text, succeeds=False)


def test_import_repeated_is_idempotent(empty_site, import_staff_list):
    import_staff_list(STAFF_LIST, STAFF_PHOTOS)
    before = empty_site.dump_tables()
    assert "0 added, 0 changed, 3 unchanged" in import_staff_list(STAFF_LIST)
    assert empty_site.dump_tables() == before


def test_import_stale_list_does_not_undo_revocations(empty_site, import_staff_list):
    text = "Name,ID,Card,Status,Consent\nAda,1,100,active,yes\nBo,2,200,,yes\nCy,3,,,yes\nDi\n"
    import_staff_list(text, STAFF_PHOTOS)
    people.update_person(empty_site.context, "Ada", {"suspended": True})
    credentials.remove_cards(empty_site.context, "Bo")
    privacy.withdraw_consent(empty_site.context, "Bo")
    people.remove_person(empty_site.context, "Cy")
    privacy.erase_person(empty_site.context, "Di")
    before = list_people_by_key(empty_site)

    report = import_staff_list(text, succeeds=False)
    assert list_people_by_key(empty_site) == before
    assert report.count("they were removed") == report.count("withdrawn their consent") == 2


def test_import_changed_rows_update_people(empty_site, import_staff_list, tmp_path, orl):
    import_staff_list(STAFF_LIST, STAFF_PHOTOS)
    shutil.copy(orl[5][3], tmp_path / "photos/1/new.pgm")
    shutil.rmtree(tmp_path / "photos/2")
    updated_list = STAFF_LIST.replace("Ada,1,Staff,100", "Ada King,1,Night,101").replace(
        "2099-06-30,yes", ",withdrawn"
    )
    rows = json.loads(import_staff_list(updated_list, (), "--json"))["rows"]
    assert [row["changes"] for row in rows] == [
        ["name", "groups", "cards", "photos"],
        ["valid_until", "consent"],
        [],
    ]
    ada, bo = map(list_people_by_key(empty_site).get, "12")
    assert (ada.name, ada.groups, ada.cards, ada.photos) == ("Ada King", ["Night"], 1, 3)
    assert (bo.valid_until, bo.photos, bo.consent) == (None, 0, None)
    assert verify_audit_log(empty_site.context).intact


def test_import_worker_failure_keeps_enrolled_photos_and_retry_succeeds(
    empty_site, import_staff_list, tmp_path, orl, monkeypatch
):
    import_staff_list(STAFF_LIST, STAFF_PHOTOS)
    shutil.copy(orl[5][3], tmp_path / "photos/1/new.pgm")
    before, extract_features = empty_site.dump_tables(), Enroller.extract_features

    def extract_only_new_photo(enroller, image):
        if image != orl[5][3].read_bytes():
            raise WorkerError("the process timed out")
        return extract_features(enroller, image)

    with monkeypatch.context() as patch:
        patch.setattr(Enroller, "extract_features", extract_only_new_photo)
        assert "timed out, so none of their photos" in import_staff_list(STAFF_LIST, succeeds=False)
    assert empty_site.dump_tables() == before
    import_staff_list(STAFF_LIST)
    assert list_people_by_key(empty_site)["1"].photos == 3


def test_import_invalid_rows_and_photos_are_reported_and_rest_is_applied(
    empty_site, import_staff_list, tmp_path
):
    empty_site.issue_card("Holder")
    credentials.add_card(empty_site.context, "Holder", "500")
    (tmp_path / "photos/Ada").mkdir(parents=True)
    (tmp_path / "photos/Ada/cv.pdf").write_text("not an image")
    text = (
        "Name,Card,Until,Consent\nAda,,,yes\nMixed,,,yes\nUnasked,,,\nThief,500,,\n"
        "Vague,,1/2/2030,\n"
    )
    photos = [("Ada", 5), ("Mixed", 11), ("Mixed", 13), ("Unasked", 6), ("Nobody", 7)]
    report = import_staff_list(text, photos, succeeds=False)
    for expected_line in (
        "row 2, Ada, Ada/cv.pdf: it is not a JPEG",
        "the photos seem to show 2 people",
        "their row records no consent",
        "row 5, Thief: Holder holds that card",
        "row 6, Vague: Until: 1/2/2030 could be day first or month first",
        "it fits no row",
        "3 added, 0 changed, 0 unchanged, 2 rejected. 1 face enrolled, 9 photos rejected",
    ):
        assert expected_line in report
    assert {name: person.photos for name, person in list_people_by_key(empty_site).items()} == {
        "Ada": 2,
        "Holder": 0,
        "Mixed": 0,
        "Unasked": 0,
    }
    assert "3 unchanged, 2 rejected. 0 faces enrolled, 9 photos rejected" in import_staff_list(
        text, succeeds=False
    )


def test_import_photos_without_consent_are_rejected(empty_site, import_staff_list):
    assert "photos need consent" in import_staff_list("Name\nAda\n", [("Ada", 5)], succeeds=False)
    import_staff_list("Name\nAda\n", (), "--consent", "Forms on file")
    assert list_people_by_key(empty_site)["Ada"].consent == "Forms on file"


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("Name,ID,Card\nZed Newhire,1,777\n", "that staff id is Ada's"),
        ("Name,Group\nAda,Visitors\n", "has a staff id"),
        ("Name,ID,Group\nHand Made,9,Servers\n", "has no staff id"),
        ("Name,Probation end\nTemp,2026-01-01\n", "--map 'Probation end=FIELD'"),
    ],
)
def test_import_ambiguous_row_changes_no_person(
    empty_site, import_staff_list, text, expected_error
):
    import_staff_list("Name,ID,Card\nAda,1,100\n")
    empty_site.issue_card("Hand Made")
    before = list_people_by_key(empty_site)
    assert expected_error in import_staff_list(text, succeeds=False)
    assert list_people_by_key(empty_site) == before


def test_import_terminated_status_suspends_despite_other_row_errors(empty_site, import_staff_list):
    heading = "Name,ID,Card,Employment status,Contract end\n"
    import_staff_list(heading + "Ed,1,555,active,\nFlo,2,556,active,9999-12-31\n")
    import_staff_list(
        heading + "Ed,1,555,left,\nFlo,2,556,Terminated,soon\nGuy,3,555,active,\n", succeeds=False
    )
    status_and_card_count = {
        person.name: (person.status, person.cards)
        for person in list_people_by_key(empty_site).values()
    }
    assert status_and_card_count == {
        "Ed": ("suspended", 0),
        "Flo": ("suspended", 1),
        "Guy": ("active", 1),
    }


def test_import_empty_groups_cell_clears_groups_of_manually_added_person(
    empty_site, import_staff_list
):
    empty_site.issue_card("Hand Made")
    import_staff_list("Name,Groups\nHand Made,\n")
    assert list_people_by_key(empty_site)["Hand Made"].groups == []


def test_import_concurrent_consent_withdrawal_is_preserved(empty_site, import_staff_list, orl):
    import_staff_list(text := "Name,Consent\nAda,yes\n", [("Ada", 5)])
    photos, options = [PhotoFile.from_path(orl[5][3], "Ada.pgm")], ImportOptions()
    report = staff_import.import_staff(
        empty_site.context,
        text.encode(),
        photos,
        options,
        lambda *_: privacy.withdraw_consent(empty_site.context, "Ada"),
    )
    assert "withdrawn their consent" in report.rejections[0].reason
    assert list_people_by_key(empty_site)["Ada"].photos == 0
