"""One successful call of every route that writes, for endpoints.py.

A door's controller runs beside the centre, so a command to it is timed until it confirms.
"""

import os
import threading
from contextlib import closing
from uuid import UUID

from fastapi.routing import iter_route_contexts

from broker.image_messages import EnrolmentCapture
from broker.messages import DoorEvent
from cloud_matcher.api.app import API_PREFIX, create_app
from cloud_matcher.console.app import add_console
from cloud_matcher.db import enrolments
from cloud_matcher.enrolment.photos import crop_photo_file
from cloud_matcher.services import card_enrolment, rollouts
from edge_agent.state.door_messages import Sensor
from edge_agent.state.sides import Side
from edge_agent.uplink.outbox import Outbox, get_outbox_path
from tests.harness.console import add_csrf_header, create_http_client, open_session
from tests.harness.rollouts import TWELVE_PEOPLE
from tests.harness.waiting import wait_until

_PASSWORD = "a benchmark's password"
_RECOVERED_EVENT_COUNT = 100


class RouteTimer:
    def __init__(self, http, seconds_by_route, prefix=API_PREFIX):
        self.http, self.seconds_by_route, self._prefix = http, seconds_by_route, prefix
        self.path_parameters = {}

    def send(self, route, body=None, **options):
        """Call `route`, a method and a path template. Record its first duration."""
        method, template = route.split()
        path = self._prefix + template.format(**self.path_parameters)
        response = self.http.request(method, path, json=body, **options)
        assert response.is_success, f"{route} gave {response.status_code}: {response.text}"
        key = f"{method} {self._prefix}{template}"
        self.seconds_by_route.setdefault(key, response.elapsed.total_seconds())
        return response

    def create(self, route, path_parameter, body=None, key="id"):
        """Call `route`, and use `key` of its response as `path_parameter` from now on."""
        value = self.path_parameters[path_parameter] = self.send(route, body).json()[key]
        return value


def time_write_routes(harness):
    """Return the seconds of each route that writes, and assert that none was left out."""
    seconds_by_route = {}
    with (
        open_session(harness, "Writer", timeout=120) as http,
        harness.add_door().run_until_online(models=True, reader_sides={Side.ENTRY}) as door,
    ):
        timer = RouteTimer(http, seconds_by_route)
        timer.path_parameters["door"] = door.id
        _call_rule_routes(timer)
        _call_person_routes(timer, door)
        _call_door_routes(timer, door)
        _call_model_routes(timer, harness)
        _call_operator_routes(timer, harness)
        timer.send("DELETE /doors/{door}")
    add_console(app := create_app(harness.context, None, {}), harness.context)
    routes = {
        f"{method} {route.path}"
        for route in iter_route_contexts(app.routes)
        for method in set(route.methods or ()) - {"GET", "HEAD"}
    }
    assert routes == seconds_by_route.keys(), f"not timed: {routes - seconds_by_route.keys()}"
    return seconds_by_route


def _call_rule_routes(timer):
    timer.create("POST /groups", "group", {"name": "G"})
    timer.create("POST /zones", "zone", {"name": "Z"})
    timer.send("PATCH /zones/{zone}", {"anti_passback_hours": 1})
    timer.create("POST /schedules", "schedule", {"name": "S", "hours": "Mon 08:00-09:00"})
    timer.send("PATCH /schedules/{schedule}", {"hours": "Tue 08:00-09:00"})
    timer.create("POST /holidays", "holiday", {"name": "H", "first_day": "2030-01-01"})
    timer.create("POST /rules", "rule", {"group": "G", "zone": "Z", "schedule": "S"})
    for noun in ("rule", "holiday", "schedule", "zone", "group"):
        timer.send(f"DELETE /{noun}s/{{{noun}}}")


def _call_person_routes(timer, door):
    person_id = timer.create("POST /people", "person", {"name": "Written"})
    timer.send("PATCH /people/{person}", {"staff_id": "W1"})
    timer.send("POST /people/{person}/cards", {"number": "12:346"})
    timer.send("POST /people/{person}/cards/remove", {"number": "12:346"})
    timer.send("PUT /people/{person}/pin", {"pin": "739184"})
    timer.send("PUT /people/{person}/duress-pin", {"pin": "620573"})
    timer.send("PUT /people/{person}/panel-number", {"number": "12:347"})
    timer.send("PUT /people/{person}/unlock-time", {"extended": True})

    photos = [path.read_bytes() for path in TWELVE_PEOPLE["Subject 11"][:3]]
    timer.send("POST /photo-check", files={"photo": photos[0]})
    files = [("photos", photo) for photo in photos]
    timer.send("POST /people/{person}/face", data={"consent": "Yes"}, files=files)
    timer.send("DELETE /people/{person}/face")
    _enrol_face_at_door(timer, door, person_id, photos)
    _enrol_card_at_door(timer, door, person_id)

    for credential in ("cards", "duress-pin", "pin", "panel-number"):
        timer.send(f"DELETE /people/{{person}}/{credential}")
    timer.send("DELETE /people/{person}")
    timer.send("POST /people/{person}/erase")
    staff_list = "Name,Staff ID\n" + "".join(f"Imported {n},I{n}\n" for n in range(10))
    timer.send("POST /imports", files={"staff_list": ("staff.csv", staff_list.encode())})


def _enrol_face_at_door(timer, door, person_id, photos):
    harness, body = door.site_harness, {"person": person_id, "door": door.id, "consent": "Yes"}
    timer.create("POST /enrolments", "session", body)
    timer.send("DELETE /enrolments/{session}")
    session_id = UUID(timer.create("POST /enrolments", "session", body))
    for photo in photos:  # the door has no camera to take them
        crop = crop_photo_file(harness.model.detector, photo)
        capture = EnrolmentCapture(enrolment=session_id.bytes, visit=1, crop=crop)
        enrolments.add_capture(harness.database, harness.site.keys, door.id, capture)
    timer.send("POST /enrolments/{session}/finish")


def _enrol_card_at_door(timer, door, person_id):
    context, body = door.site_harness.context, {"person": person_id, "door": door.id}
    timer.create("POST /card-enrolments", "session", body)
    timer.send("DELETE /card-enrolments/{session}")
    session_id = UUID(timer.create("POST /card-enrolments", "session", body))
    wait_until(lambda: "card_enrolment" in door.present_and_read_outbox(card="7654321"))
    wait_until(lambda: card_enrolment.get_session(context, session_id).state == "ready")
    timer.send("POST /card-enrolments/{session}/finish")


def _call_door_routes(timer, door):
    timer.send("POST /doors", {"name": "Written gate"})
    timer.send("PATCH /doors/{door}", {"snapshots": True})
    timer.send("POST /doors/{door}/unlock")
    timer.send("PUT /doors/{door}/hold", {"state": "locked", "minutes": 1})
    timer.send("DELETE /doors/{door}/hold")
    timer.send("POST /lockdown")
    timer.send("POST /lockdown/lift", {})
    timer.send("POST /passback/forgive", {})

    def relearn_view():
        wait_until(lambda: door.desired_state.view_acceptance)
        door.set_sensor(Sensor.CAMERA_VIEW, False)

    door.set_sensor(Sensor.CAMERA_VIEW, True)
    wait_until(lambda: door.get_record().conditions)
    (camera := threading.Thread(target=relearn_view)).start()
    timer.send("POST /doors/{door}/accept-view")
    camera.join()
    timer.path_parameters["alarm"] = wait_until(door.list_alarms)[0].id
    timer.send("POST /alarms/{alarm}/acknowledge", {"note": "Seen"})
    timer.send("POST /alarms/{alarm}/clear", {})

    (directory := door.state_directory / "replaced").mkdir()
    with closing(Outbox(get_outbox_path(directory, door.id))) as outbox:
        for _ in range(_RECOVERED_EVENT_COUNT):
            event = DoorEvent(id=os.urandom(16), kind="alarm", reason="forced", occurred_at=1e9)
            outbox.save_event(event)
        files = [("files", (path.name, path.read_bytes())) for path in directory.iterdir()]
    timer.send("POST /recovered-events", data={"door": door.id}, files=files)


def _call_model_routes(timer, harness):
    version = timer.create("POST /models", "version", {"pipeline": "sface"}, key="version")
    archive = timer.http.get(f"{API_PREFIX}/models/{version}/export").raise_for_status().content
    timer.send("POST /models/import", files={"bundle": archive})
    timer.send("PUT /doors/{door}/pin", {})
    timer.send("DELETE /doors/{door}/pin")
    timer.send("POST /rollout", {"version": version})
    timer.send("POST /rollout/pause")
    timer.send("POST /rollout/resume")
    wait_until(lambda: rollouts.list_rollouts(harness.context, 1)[0].stage != "preparing", 120)
    timer.send("POST /rollout/advance")
    timer.send("POST /rollout/rollback", {})
    timer.send("POST /models/prune", {"keep": 0})
    timer.send("POST /models/rotate-keys")


def _call_operator_routes(timer, harness):
    timer.create("POST /operators", "operator", {"name": "Temporary", "role": "guard"}, key="name")
    timer.send("PATCH /operators/{operator}", {"role": "viewer"})
    timer.create("POST /tokens", "token", {"operator": "Temporary"})
    timer.send("DELETE /tokens/{token}")
    code = timer.send("POST /operators/{operator}/invitation").json()["code"]
    with create_http_client(harness) as http:
        console = RouteTimer(http, timer.seconds_by_route, prefix="")
        console.send("POST /session/invitation", {"code": code})
        add_csrf_header(http)
        console.send("PUT /session/password", {"new": _PASSWORD})
        console.send("DELETE /session")
        console.send("POST /session", {"name": "Temporary", "password": _PASSWORD})
    timer.send("DELETE /operators/{operator}")
