"""Routes for people, their credentials and their personal data."""

import io
from dataclasses import asdict
from functools import partial
from http import HTTPStatus
from typing import Annotated
from uuid import UUID

from anyio import from_thread
from fastapi import Query, Request, Response
from fastapi.responses import JSONResponse

from cloud_matcher.access.enums import Role
from cloud_matcher.api.auth import (
    ContextDependency,
    PageLimit,
    RequestBody,
    authorise_request,
    create_router,
)
from cloud_matcher.db.people import Person
from cloud_matcher.services import card_enrolment, credentials, overrides, people, privacy
from cloud_matcher.services.card_enrolment import CardEnrolmentSession
from cloud_matcher.services.overrides import OverrideContext, PendingSuspension
from cloud_matcher.services.people import PersonUpdate

ROUTERS = viewer, administrator, administrator_in_outage = (
    create_router(Role.VIEWER, "people"),
    create_router(Role.ADMINISTRATOR, "people"),
    create_router(Role.ADMINISTRATOR, "people", accepts_copied_login=True),
)


class CardRequest(RequestBody):
    number: str


class CardEnrolmentRequest(RequestBody):
    person: str
    door: str
    exit_side: bool = False


class SetPinRequest(RequestBody):
    pin: str


class UnlockTime(RequestBody):
    extended: bool


@viewer.get("/people")
def list_people(
    context: ContextDependency,
    *,
    search: str | None = None,
    group: str | None = None,
    removed: bool = False,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    limit: PageLimit = 100,
) -> list[Person]:
    """List people in order of name. `search` is part of a name, or a whole staff id."""
    return people.search_people(context, search, group, removed=removed, offset=offset, limit=limit)


@viewer.get("/people/{person}")
def get_person(context: ContextDependency, person: str) -> Person:
    return people.get_current_or_removed_person(context, person)


@administrator.post("/people", status_code=HTTPStatus.CREATED)
def add_person(context: ContextDependency, body: PersonUpdate) -> Person:
    """Add a person. `groups` defaults to Staff, unless `valid_until` is set."""
    return people.add_person(context, body)


@administrator_in_outage.patch(
    "/people/{person}",
    response_model=Person,
    responses={HTTPStatus.ACCEPTED.value: {"model": PendingSuspension}},
)
def change_person(
    request: Request, context: ContextDependency, person: str, body: PersonUpdate
) -> Person | Response:
    """Update, suspend or resume a person. A suspension alone works during a Postgres outage."""
    if body == {"suspended": True}:
        result = overrides.suspend_person(OverrideContext.from_context(context), person)
        if isinstance(result, PendingSuspension):
            return JSONResponse(asdict(result), HTTPStatus.ACCEPTED)
        return result
    if request.state.is_login_copied:
        from_thread.run(partial(authorise_request, request, Role.ADMINISTRATOR, accepts_copy=False))
    if body.get("suspended") is False:
        return overrides.resume_person(context, person, body)
    return people.update_person(context, person, body)


@administrator.delete("/people/{person}")
def remove_person(context: ContextDependency, person: str) -> Person:
    """Delete the person's face data, cards and PINs. Their events keep their name."""
    return people.remove_person(context, person)


@administrator.post("/people/{person}/cards")
def add_card(context: ContextDependency, person: str, body: CardRequest) -> Person:
    """Issue a card. A holder whose access has expired loses it."""
    return credentials.add_card(context, person, body.number)


@administrator.post("/card-enrolments", status_code=HTTPStatus.CREATED)
def begin_card_enrolment(
    context: ContextDependency, body: CardEnrolmentRequest
) -> CardEnrolmentSession:
    """Wait for a card at a door's reader. Poll until `ready`, check `read_at`, then finish."""
    return card_enrolment.begin_session(context, body.person, body.door, exit_side=body.exit_side)


@administrator.get("/card-enrolments/{session}")
def get_card_enrolment(context: ContextDependency, session: UUID) -> CardEnrolmentSession:
    return card_enrolment.get_session(context, session)


@administrator.post("/card-enrolments/{session}/finish")
def finish_card_enrolment(context: ContextDependency, session: UUID) -> Person:
    """Issue the card that was read. Call it only if you know who presented it."""
    return card_enrolment.finish_session(context, session)


@administrator.delete("/card-enrolments/{session}", status_code=HTTPStatus.NO_CONTENT)
def cancel_card_enrolment(context: ContextDependency, session: UUID) -> None:
    card_enrolment.cancel_session(context, session)


@administrator.post("/people/{person}/cards/remove")
def remove_card(context: ContextDependency, person: str, body: CardRequest) -> Person:
    """Remove one card. `number` is in the body, because URLs are often logged."""
    return credentials.remove_cards(context, person, body.number)


@administrator.delete("/people/{person}/cards")
def remove_all_cards(context: ContextDependency, person: str) -> Person:
    return credentials.remove_cards(context, person)


@administrator.put("/people/{person}/pin")
def set_pin(context: ContextDependency, person: str, body: SetPinRequest) -> Person:
    return credentials.set_pin(context, person, body.pin)


@administrator.delete("/people/{person}/pin")
def remove_pins(context: ContextDependency, person: str) -> Person:
    return credentials.set_pin(context, person, None)


@administrator.put("/people/{person}/duress-pin")
def set_duress_pin(context: ContextDependency, person: str, body: SetPinRequest) -> Person:
    return credentials.set_pin(context, person, body.pin, duress=True)


@administrator.delete("/people/{person}/duress-pin")
def remove_duress_pin(context: ContextDependency, person: str) -> Person:
    return credentials.set_pin(context, person, None, duress=True)


@administrator.put("/people/{person}/panel-number")
def set_panel_number(context: ContextDependency, person: str, body: CardRequest) -> Person:
    return credentials.set_panel_number(context, person, body.number)


@administrator.delete("/people/{person}/panel-number")
def remove_panel_number(context: ContextDependency, person: str) -> Person:
    return credentials.set_panel_number(context, person, None)


@administrator.get("/people/{person}/unlock-time")
def get_unlock_time(context: ContextDependency, person: str) -> UnlockTime:
    return UnlockTime(extended=people.has_extended_unlock(context, person))


@administrator.put("/people/{person}/unlock-time")
def set_unlock_time(context: ContextDependency, person: str, body: UnlockTime) -> UnlockTime:
    """With `extended`, each door adds its `extra_unlock_seconds` to this person's grants."""
    people.set_extended_unlock(context, person, is_extended=body.extended)
    return body


@administrator.get("/people/{person}/export", response_class=Response)
def export_person(context: ContextDependency, person: str) -> Response:
    """Return a zip of all data stored about `person`."""
    exported_person = privacy.export_person(context, person, archive := io.BytesIO())
    headers = {"content-disposition": f'attachment; filename="{exported_person.id}.zip"'}
    return Response(archive.getvalue(), media_type="application/zip", headers=headers)


@administrator.post("/people/{person}/erase")
def erase_person(context: ContextDependency, person: str) -> privacy.Erasure:
    """Erase `person` permanently. Their events remain, with no name."""
    return privacy.erase_person(context, person)
