"""The `lockdown` command, in its own module because each import delays the lockdown."""

from typing import Annotated

import typer

from cloud_matcher.services import lockdown
from cloud_matcher.services.door_confirmation import CommandResult
from cloud_matcher.services.overrides import PendingSuspension
from infra.cli.options import DEFAULT_SITE, DoorOption, SiteDirectory, ZoneOption, open_context
from infra.errors import SiteError
from infra.site.context import create_override_context
from infra.site.directory import Site


def set_lockdown(
    zone: ZoneOption = None,
    door: DoorOption = None,
    lift: Annotated[bool, typer.Option("--lift", help="The site's lifts every other too.")] = False,
    site: SiteDirectory = DEFAULT_SITE,
) -> None:
    if lift:
        from cloud_matcher.services import door_commands
        from cloud_matcher.services.command_deadline import CommandDeadline

        deadline = CommandDeadline()
        with open_context(site) as context:
            result = door_commands.set_lockdown(
                context, zone=zone, door=door, lift=True, deadline=deadline
            )
    else:
        result = lockdown.lock_down(create_override_context(Site(site)), zone=zone, door=door)
    scope = zone or door or "the site"
    if lift and result.locked_down:
        door_names = ", ".join(result.locked_down)
        raise SiteError(
            f"another lockdown still covers {door_names}; `lockdown --lift` lifts them all"
        )
    print_command_result(
        f"Lifted the lockdown of {scope}." if lift else f"Locked down {scope}.", result
    )
    raise typer.Exit(1 if result.unconfirmed and not lift else 0)


def print_command_result(headline: str, result: CommandResult) -> None:
    typer.echo(headline)
    print_confirmations(result)


def print_confirmations(result: CommandResult | PendingSuspension) -> None:
    if result.pending:
        typer.echo("Postgres is unavailable. This is in force, and is audited once it is back.")
    doors_by_label = {
        "Confirmed by": result.confirmed,
        "Not yet confirmed by": result.unconfirmed,
    }
    for label, names in doors_by_label.items():
        if names:
            typer.echo(f"{label}: {', '.join(names)}")
