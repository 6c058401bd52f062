"""Commands that manage people and their personal data."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta, tzinfo
from pathlib import Path
from typing import Annotated

import typer

from cloud_matcher.db.people import Person
from cloud_matcher.errors import DatabaseError
from cloud_matcher.services import overrides, people
from cloud_matcher.services.context import ModelContext, ServiceContext
from cloud_matcher.services.people import PersonUpdate
from infra.cli.lockdown import print_confirmations
from infra.cli.options import (
    DEFAULT_SITE,
    AsJson,
    AssumeYes,
    PersonArgument,
    SiteDirectory,
    drop_unset_options,
    open_context,
    require_confirmation,
)
from infra.cli.output import Column, format_value, print_json, print_records
from infra.cli.staff_import import import_staff
from infra.errors import SiteError
from infra.site.context import create_override_context
from infra.site.directory import Site
from model_registry.files import write_atomically

app = typer.Typer()

StaffIdOption = Annotated[
    str | None, typer.Option(metavar="ID", help="Distinguishes people with the same name.")
]
GroupsOption = Annotated[
    list[str] | None, typer.Option("--group", metavar="GROUP", help="Repeat it for each of theirs.")
]
ValidFrom = Annotated[
    str | None, typer.Option("--from", metavar="TIME", help="When their access begins.")
]
ValidUntil = Annotated[
    str | None,
    typer.Option("--until", metavar="TIME", help="When it ends. A day alone counts in full."),
]


def build_person_update(
    staff_id: str | None, groups: list[str] | None, valid_from: str | None, valid_until: str | None
) -> PersonUpdate:
    """Return the fields that the options set. An empty string clears its field."""
    group_names = groups and [group for group in groups if group]
    update: PersonUpdate = drop_unset_options(
        staff_id=staff_id, groups=group_names, valid_from=valid_from, valid_until=valid_until
    )
    return update


def _format_valid_until(person: Person, time_zone: tzinfo) -> str:
    """Format `person.valid_until`, with midnight as 24:00 of the last valid day."""
    if (
        not format_value(person.valid_until, time_zone).endswith("00:00:00")
        or not person.valid_until
    ):
        return format_value(person.valid_until, time_zone)
    return f"{(person.valid_until - timedelta(seconds=1)).astimezone(time_zone).date()} 24:00"


def describe_access(person: Person, time_zone: tzinfo) -> str:
    if not person.groups:
        return "They are in no group, so no door opens for them: people set PERSON --group GROUP"
    start = f", from {format_value(person.valid_from, time_zone)}" if person.valid_from else ""
    end = f", until {_format_valid_until(person, time_zone)}" if person.valid_until else ""
    status = "" if person.status == "active" else f" They are {person.status.replace('_', ' ')}."
    return f"They are in {', '.join(person.groups)}{start}{end}.{status}"


@contextmanager
def _tolerate_failed_check(subject: str) -> Iterator[None]:
    """Keep a failed check, which follows a committed change, from failing the command."""
    try:
        yield
    except (DatabaseError, OSError) as error:
        typer.echo(f"Could not check {subject}: {error}", err=True)


@_tolerate_failed_check("which doors have received the change")
def warn_about_stale_doors(context: ServiceContext) -> None:
    from cloud_matcher.services import door_commands

    if stale_doors := door_commands.list_stale_doors(context):
        typer.echo(f"Offline, and not yet updated: {', '.join(stale_doors)}. See `door pending`.")


@_tolerate_failed_check("the models")
def _print_model_warnings(context: ModelContext) -> None:
    from cloud_matcher.services import models

    for warning in models.list_model_warnings(context):
        typer.echo(warning)


@app.command("add")
def add_person(
    name: str,
    staff_id: StaffIdOption = None,
    groups: GroupsOption = None,
    valid_from: ValidFrom = None,
    valid_until: ValidUntil = None,
    site: SiteDirectory = DEFAULT_SITE,
) -> None:
    """Add a person with no face. With no --group and no --until, they join Staff."""
    with open_context(site) as context:
        person = people.add_person(
            context, build_person_update(staff_id, groups, valid_from, valid_until) | {"name": name}
        )
    typer.echo(f"Added {person.name}. {describe_access(person, context.time_zone)}")


@app.command("set")
def update_person(
    person_reference: PersonArgument,
    name: Annotated[str | None, typer.Option(help="Their new name.")] = None,
    staff_id: StaffIdOption = None,
    groups: GroupsOption = None,
    valid_from: ValidFrom = None,
    valid_until: ValidUntil = None,
    site: SiteDirectory = DEFAULT_SITE,
) -> None:
    """Change a person. --group replaces all of their groups, and "" clears a detail."""
    changes = build_person_update(staff_id, groups, valid_from, valid_until) | drop_unset_options(
        name=name
    )
    if not changes:
        raise SiteError("say what to change; --help lists the options")
    with open_context(site) as context:
        person = people.update_person(context, person_reference, changes)
        typer.echo(f"Changed {person.name}. {describe_access(person, context.time_zone)}")
        warn_about_stale_doors(context)


app.command("import")(import_staff)


@app.command("list")
def list_people(
    search: Annotated[str | None, typer.Argument(help="Part of a name, or a staff id.")] = None,
    group: Annotated[str | None, typer.Option(help="Only this group's members.")] = None,
    removed: Annotated[bool, typer.Option("--removed", help="Those who were removed.")] = False,
    as_json: AsJson = False,
    site: SiteDirectory = DEFAULT_SITE,
) -> None:
    """List people."""
    with open_context(site) as context:
        matches = people.search_people(context, search, group, removed=removed)
    columns: dict[str, Column] = {
        "Name": "name",
        "Staff id": "staff_id",
        "Status": "status",
        "Groups": "groups",
        "Until": lambda person: _format_valid_until(person, context.time_zone),
        "Photos": "photos",
        "Cards": "cards",
        "PIN": "has_pin",
        "Id": "id",
    }
    empty_message = (
        "Nobody." if search or group or removed else "Nobody yet: try enrol, or people import"
    )
    print_records(matches, columns, empty_message, context.time_zone, as_json=as_json)


@app.command("show")
def show_person(
    person_reference: PersonArgument, as_json: AsJson = False, site: SiteDirectory = DEFAULT_SITE
) -> None:
    """Show one person, and their consent."""
    with open_context(site) as context:
        person = people.get_current_or_removed_person(context, person_reference)
    if as_json:
        print_json(person)
        return
    for key, value in vars(person).items():
        typer.echo(f"{key.replace('_', ' '):<21}{format_value(value, context.time_zone)}".rstrip())


@app.command("unlock-time")
def set_unlock_time(
    person_reference: PersonArgument,
    is_extended: Annotated[
        bool | None,
        typer.Option("--extended/--standard", help="Extended gives them longer to pass a door."),
    ] = None,
    site: SiteDirectory = DEFAULT_SITE,
) -> None:
    """Show or set whether doors stay unlocked for longer for a person."""
    with open_context(site) as context:
        person = people.get_person(context.database, person_reference)
        if is_extended is not None:
            people.set_extended_unlock(context, person.id, is_extended=is_extended)
        unlock_time = "extended" if people.has_extended_unlock(context, person.id) else "standard"
    typer.echo(f"{person.name} has the {unlock_time} unlock time.")


@app.command("suspend")
def suspend_person(person_reference: PersonArgument, site: SiteDirectory = DEFAULT_SITE) -> None:
    """Deny a person access until they are resumed. Nothing of theirs is deleted."""
    context = create_override_context(Site(site))
    person = overrides.suspend_person(context, person_reference)
    typer.echo(f"Suspended {person.name}.")
    if isinstance(person, overrides.PendingSuspension):
        print_confirmations(person)
    else:
        context.call_service(warn_about_stale_doors)


@app.command("resume")
def resume_person(person_reference: PersonArgument, site: SiteDirectory = DEFAULT_SITE) -> None:
    """End a suspension."""
    with open_context(site) as context:
        person = overrides.resume_person(context, person_reference, {"suspended": False})
    typer.echo(f"Resumed {person.name}. {describe_access(person, context.time_zone)}")


@app.command("remove")
def remove_person(person_reference: PersonArgument, site: SiteDirectory = DEFAULT_SITE) -> None:
    """End a person's access, and delete their face, cards and PINs. Events keep their name."""
    with open_context(site) as context:
        typer.echo(f"Removed {people.remove_person(context, person_reference).name}.")
        warn_about_stale_doors(context)
        _print_model_warnings(context)


@app.command("withdraw-consent")
def withdraw_consent(person_reference: PersonArgument, site: SiteDirectory = DEFAULT_SITE) -> None:
    """Delete a person's face. Their cards and PINs go on working."""
    from cloud_matcher.services import privacy

    with open_context(site) as context:
        typer.echo(
            f"Deleted the face of {privacy.withdraw_consent(context, person_reference).name}."
        )


@app.command("export")
def export_person(
    person_reference: PersonArgument,
    output_path: Annotated[Path, typer.Argument(metavar="FILE.zip")],
    site: SiteDirectory = DEFAULT_SITE,
) -> None:
    """Write everything that is held about a person into a zip."""
    from cloud_matcher.services import privacy

    if output_path.exists():
        raise SiteError(f"{output_path} exists already; name another file")
    with open_context(site) as context:
        person = privacy.export_person(context, person_reference, archive := io.BytesIO())
    write_atomically(output_path, archive.getvalue())
    typer.echo(f"Wrote the data of {person.name} to {output_path}. It is not encrypted.")


@app.command("erase")
def erase_person(
    person_reference: PersonArgument,
    assume_yes: AssumeYes = False,
    site: SiteDirectory = DEFAULT_SITE,
) -> None:
    """Delete a person permanently, everywhere. Their events stay, with no name."""
    from cloud_matcher.services import privacy

    with open_context(site) as context:
        person = people.get_person(context.database, person_reference, include_removed=True)
        require_confirmation(f"Erase {person.name} for good?", assume_yes=assume_yes)
        erasure = privacy.erase_person(context, person.id)
        typer.echo(f"Erased {person.name}.")
        warn_about_stale_doors(context)
        _print_model_warnings(context)
    for version in erasure.bundles_to_replace:
        typer.echo(
            f"Model version {version} was fitted on their photos. The centre refits it if doors"
            " need it, and deletes it everywhere: see `doorward rollout status`."
        )
