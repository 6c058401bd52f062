"""Time the staff import, the event search and the light commands, through the CLI and the API.

The centre runs throughout. Faces come from LFW, and events are synthetic.
"""

import argparse
import io
import json
import time
from functools import cache, partial
from statistics import median

import cv2
import numpy as np
import pi_heif
import pillow_heif
from PIL import Image

from cloud_matcher.access.enums import Role
from cloud_matcher.services import operators
from tests.benchmarks.measurement import time_call
from tests.benchmarks.synthetic_data import insert_events
from tests.benchmarks.temporary_site import measure_command, open_temporary_site
from tests.harness.console import create_http_client
from tests.harness.data import SHARED_DIRECTORY

REPEAT_COUNT = 5
HEIC_QUALITY = 55
SEARCHES = [
    {},
    {"person": "Person 7"},
    {"door": "Door 3"},
    {"reason": "no_rule"},
    {"reason": "passback"},
    {"refused": True},
    {"door": "Door 1", "reason": "unknown"},
    {"person": "Person 7", "reason": "unknown"},
    {"person": "Person 8", "refused": True},
    {"person": "Person 9", "door": "Door 3", "before": 1_000_000},
    {"door": "Door 4", "refused": True, "reason": "recognised"},
    {"before": 1_000},
    {"since": "2020-01-01", "until": time.strftime("%F", time.gmtime(time.time() - 200 * 86400))},
]
LIGHT_COMMANDS = [
    ["--help"],
    ["people", "list"],
    ["people", "suspend", "Person 1"],
    ["door", "list"],
    ["events", "--person", "Person 7"],
    ["explain", "--person", "Person 7", "--door", "Door 3"],
    ["explain"],
    ["alarms", "list"],
    ["lockdown", "--lift"],
    ["audit", "verify"],
]


def write_jpeg_views(photo, photo_height, directory):
    """Write `photo`, its mirror image and a closer crop."""
    for view_index, view in enumerate((photo, photo[:, ::-1], photo[12:-12, 9:-9])):
        image = cv2.resize(view, (photo_height * 3 // 4, photo_height))
        cv2.imwrite(str(directory / f"{view_index}.jpg"), image)


def write_heic_copies(photo, photo_height, directory):
    """Write three copies of `photo`, since encoding takes several times as long as importing.

    As from a phone, it is a grid of 512-pixel tiles, and has noise, which sets its bit rate.
    """
    image = cv2.resize(photo, (photo_height * 3 // 4, photo_height))
    image = cv2.add(image, create_noise(image.shape), dtype=cv2.CV_8U)
    pillow_heif.from_pillow(Image.fromarray(image[..., ::-1])).save(
        heic := io.BytesIO(),
        quality=HEIC_QUALITY,
        tile_size=512,
        enc_params={"preset": "ultrafast"},
    )
    for index in range(3):
        # An import skips identical files, so each ends with a different `free` box.
        padding = (8 + index).to_bytes(4) + b"free" + bytes(index)
        (directory / f"{index}.heic").write_bytes(heic.getvalue() + padding)


@cache
def create_noise(shape):
    noise = np.random.default_rng(0).normal(0, 16, shape[:2]).astype(np.float32)
    return cv2.merge([cv2.GaussianBlur(noise, (0, 0), 1).astype(np.int8)] * 3)


def write_staff_list(output_directory, person_count, photo_height, write_photos):
    rows = (f"P{index},yes\n" for index in range(person_count))
    (output_directory / "staff.csv").write_text("Name,Consent\n" + "".join(rows))
    paths = sorted(SHARED_DIRECTORY.glob("data/lfw/strangers/*/*"))[:person_count]
    for person_index, path in enumerate(paths):
        photo_directory = output_directory / "photos" / f"P{person_index}"
        photo_directory.mkdir(parents=True)
        write_photos(cv2.imread(str(path))[:, 31:-31], photo_height, photo_directory)


def measure_heic_decoder(paths):
    """Time libheif alone on `paths`, which bounds any import from below."""
    started_at = time.process_time()
    for path in paths:
        pi_heif.open_heif(path).data  # noqa: B018  (reading it decodes)
    cpu_seconds = (time.process_time() - started_at) / len(paths)
    return {
        "file_mb": round(median(path.stat().st_size for path in paths) / 1e6, 2),
        "decoder_cpu_seconds_per_photo": round(cpu_seconds, 3),
        "decoder_seconds_for_600_on_two_cores": round(cpu_seconds * 600 / 2),
    }


def measure_photo_import(person_count, photo_height, write_photos=write_jpeg_views):
    with open_temporary_site() as harness:
        directory = harness.site.directory.parent
        write_staff_list(directory, person_count, photo_height, write_photos)
        arguments = ("people", "import", directory / "staff.csv", directory / "photos", "--json")
        # LFW has a few group photos and duplicate identities, and any rejection exits with 1.
        run_import = partial(measure_command, harness, *arguments, exit_codes=(0, 1))
        output, seconds, peak_mb = run_import()
        enrolled_rows = [row for row in json.loads(output)["rows"] if "photos" in row["changes"]]
        heic_paths = sorted(directory.glob("photos/*/0.heic"))[:10]
        return (measure_heic_decoder(heic_paths) if heic_paths else {}) | {
            "people": person_count,
            "megapixels": round(photo_height**2 * 0.75 / 1e6, 2),
            "enrolled": len(enrolled_rows),
            "seconds": round(seconds, 1),
            "peak_mb": round(peak_mb),
            "seconds_again": round(run_import().seconds, 1),
        }


def measure_list_import(row_count):
    """Import `row_count` rows with no photos, then the same rows, then with every card replaced."""
    with open_temporary_site() as harness:
        path, seconds = harness.site.directory.parent / "staff.csv", {}
        for name, first_card in (("new", 1), ("unchanged", 1), ("all_changed", row_count + 1)):
            rows = (
                f"Person {n},{n},Staff;Team {n % 50},{first_card + n},{n % 28 + 1}/12/2035,active\n"
                for n in range(row_count)
            )
            path.write_text("Name,Staff ID,Groups,Card,Valid until,Status\n" + "".join(rows))
            measurement = measure_command(harness, "people", "import", path)
            seconds[name] = round(measurement.seconds, 1)
        return {"rows": row_count, "seconds": seconds, "peak_mb": round(measurement.peak_mb)}


def measure_request_ms(http, path, query):
    def send_request():
        http.get(f"/api/v1{path}", params=query).raise_for_status()

    return round(1000 * median(time_call(send_request) for _ in range(REPEAT_COUNT)), 1)


def measure_command_seconds(harness, arguments):
    durations = [measure_command(harness, *arguments).seconds for _ in range(REPEAT_COUNT)]
    return round(median(durations), 2)


def measure_events(event_count):
    with open_temporary_site() as harness:
        insert_events(harness, event_count)
        operators.add_operator(harness.context, "Bench", Role.VIEWER)
        token = operators.issue_token(harness.context, "Bench")
        headers = {"authorization": f"Bearer {token.secret}"}
        with create_http_client(harness, headers=headers, timeout=60) as http:
            page_ms = {
                json.dumps(query): measure_request_ms(http, "/events", query) for query in SEARCHES
            }
            export_ms = measure_request_ms(http, "/events.csv", {"person": "Person 7"})
        command_seconds = {
            " ".join(arguments): measure_command_seconds(harness, arguments)
            for arguments in LIGHT_COMMANDS
        }
        erase_seconds = measure_command(harness, "people", "erase", "Person 7", "--yes").seconds
        return {
            "events": event_count,
            "page_ms": page_ms,
            "one_persons_export_ms": export_ms,
            "command_seconds": command_seconds,
            "erase_seconds": round(erase_seconds, 2),
        }


PARTS = {
    "import": lambda: measure_photo_import(200, 1280),
    "import-list": lambda: measure_list_import(10_000),
    "import-list-large": lambda: measure_list_import(100_000),
    "import-phone": lambda: measure_photo_import(200, 4032),
    "import-heic": lambda: measure_photo_import(200, 4032, write_heic_copies),
    "import-heic-sample": lambda: measure_photo_import(20, 4032, write_heic_copies),
    "import-large": lambda: measure_photo_import(2000, 1280),
    "events": lambda: measure_events(5_000_000),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    for part in parser.parse_args().parts or PARTS:
        print(json.dumps({part: PARTS[part]()}, indent=2), flush=True)
