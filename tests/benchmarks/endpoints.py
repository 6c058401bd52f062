"""Time every command and API route on a small and a large site, and list the slowest.

Pages, imports, rollouts and running doors have their own benchmarks.
"""

import argparse
import json
import re
import shlex

from fastapi.routing import iter_route_contexts

from cloud_matcher.access.enums import Role
from cloud_matcher.api.app import create_app
from cloud_matcher.services import operators
from tests.benchmarks.measurement import time_call
from tests.benchmarks.synthetic_data import insert_enrolled_people, insert_events
from tests.benchmarks.temporary_site import measure_command, open_temporary_site
from tests.benchmarks.write_routes import time_write_routes
from tests.harness.console import create_http_client
from tests.harness.rollouts import TWELVE_PEOPLE

SITE_SIZES = {"small": (200, 5, 10_000), "large": (10_000, 500, 500_000)}
COMMANDS = """
people list | people add Extra | people show Extra | people set Extra --staff-id 7
people suspend Extra | people resume Extra | card add Extra 12:345 | card remove Extra
enrol Extra {photo} --consent Yes | people export Extra {directory}/person.zip
people withdraw-consent Extra | people remove Extra | people erase Extra --yes
door add Gate --out {directory}/gate.door | door list | door set Gate --policy card | door pending
door hold Gate locked --minutes 1 | door release Gate | door revoke Gate | zone add Z | zone list
group add G | group list | schedule add S 'Mon 08:00-09:00' | schedule list
holiday add H 2030-01-01 | holiday list | rule add G Z | rule list | rule remove G Z
holiday remove H | schedule remove S | group remove G | zone remove Z | events | explain
alarms list | lockdown --lift | forgive | roll-call
operator add O --role guard | operator invite O | operator list | token add O | token list
operator remove O | audit list | audit verify | model list | model show 1 | model train
model compare 2 | model export 2 {directory}/model.zip | model import {directory}/model.zip
model prune --keep 0 | model rotate-keys | rollout status | rollout pin 'Door 1'
rollout unpin 'Door 1' | rollout list | grafana provision {directory}/grafana
"""
PATH_PARAMETERS = {"person": "Real", "door": "Door 1", "event": "1", "version": "1"}
QUERY_STRINGS = {
    "/api/v1/explanation": "?person=Person+7&door=Door+1",
    "/api/v1/events.csv": "?person=Person+7",
    "/api/v1/model-comparison": "?version=1",
}


def time_commands(harness):
    script = COMMANDS.format(
        directory=harness.site.directory.parent, photo=TWELVE_PEOPLE["Subject 6"][0]
    )
    commands = [shlex.split(line) for line in re.split(r"[|\n]", script) if line.strip()]
    return {
        " ".join(arguments[:2]): measure_command(harness, *arguments).seconds
        for arguments in commands
    }


def time_read_routes(harness):
    harness.enrol_people({"Real": list(TWELVE_PEOPLE.values())[-1]})
    operators.add_operator(harness.context, "Bench", Role.ADMINISTRATOR)
    token = operators.issue_token(harness.context, "Bench")
    headers = {"authorization": f"Bearer {token.secret}"}
    paths = [
        route.path
        for route in iter_route_contexts(create_app(harness.context, None, {}).routes)
        if "GET" in route.methods and not re.search("session|snapshot", route.path)
    ]
    with create_http_client(harness, headers=headers, timeout=120) as http:

        def send_request(path):
            url = path.format(**PATH_PARAMETERS) + QUERY_STRINGS.get(path, "")
            http.get(url).raise_for_status()

        return {path: time_call(send_request, path) for path in paths}


def summarise_durations(seconds_by_name):
    ranked = sorted(seconds_by_name.items(), key=lambda item: -item[1])
    return {
        "count": len(ranked),
        "median_s": round(ranked[len(ranked) // 2][1], 3),
        "slowest_s": {name: round(seconds, 2) for name, seconds in ranked[:12]},
    }


def measure_endpoints(parts, person_count, door_count, event_count):
    with open_temporary_site() as harness:
        harness.stop_centre()
        insert_enrolled_people(harness, person_count)
        harness.execute_sql("UPDATE people SET name = 'Person ' || ('x' || id)::bit(64)::bigint")
        harness.execute_sql("UPDATE people SET folded_name = lower(name)")
        insert_events(harness, event_count, person_count - 1, door_count)
        return {part: summarise_durations(PARTS[part](harness)) for part in parts}


PARTS = {"commands": time_commands, "routes": time_read_routes, "write-routes": time_write_routes}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--site", choices=SITE_SIZES, help="both by default")
    options = parser.parse_args()
    for name in [options.site] if options.site else SITE_SIZES:
        result = measure_endpoints(options.parts or PARTS, *SITE_SIZES[name])
        print(json.dumps({name: result}), flush=True)
