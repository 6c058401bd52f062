"""A site operated only through `doorward` subprocesses, as docs/operating.md describes."""

import json
import os
import shutil
import socket
import stat
import sys
from contextlib import contextmanager

import psutil
import pytest

from infra.runtime.matcher_process import MATCHER_MODULE
from infra.servers.mosquitto import MosquittoConfig
from infra.servers.ports import find_free_ports
from infra.site.directory import Site
from tests.harness.data import get_model_directory
from tests.harness.fakes.camera import render_visit
from tests.harness.fork_server import REAL_PYTHON
from tests.harness.postgres import create_database
from tests.harness.processes import (
    DOORWARD_COMMAND,
    find_child,
    has_exited,
    run_cli_subprocess,
    run_in_background,
)
from tests.harness.waiting import wait_until

SPECIAL_CHARACTER_NAME = "Zoë O'Brien 李雷 a/b#+ ../x [red] %s"


class CliSession:
    """Runs `doorward` in `directory`, where the default site directory is."""

    def __init__(self, directory):
        self.directory, self.site_directory = directory, directory / "site"
        self.centre_log = directory / "centre.log"
        self.python = sys.executable

    def run(self, *arguments, succeeds=True):
        """Assert the command's exit status; return its stdout on success, its stderr otherwise."""
        result = run_cli_subprocess(*arguments, python=self.python, cwd=self.directory)
        assert (result.returncode == 0) == succeeds, result.stderr
        assert "Traceback" not in result.stderr
        return result.stdout if succeeds else result.stderr

    def list_records(self, *arguments):
        return [json.loads(line) for line in self.run(*arguments, "--json").splitlines()]

    def replace_setting(self, old_text, new_text):
        path = self.site_directory / "site.toml"
        assert old_text in path.read_text()
        path.write_text(path.read_text().replace(old_text, new_text))

    @contextmanager
    def run_centre(self, python=None):
        """Run the centre. A test of its process tree passes REAL_PYTHON as `python`."""
        log = self.centre_log
        log.write_text("")
        arguments = [*DOORWARD_COMMAND[1:], "centre", "--site", self.site_directory]
        with run_in_background([python or self.python, *arguments], log) as process:
            wait_until(lambda: "The centre is running" in log.read_text() or process.poll())
            assert process.poll() is None, log.read_text()
            yield process

    def run_first_visit(self, photos):
        """Add a door, enrol a person from `photos`, and play a recording of their visit."""
        self.run("door", "add", "Front / #1")
        self.run("enrol", SPECIAL_CHARACTER_NAME, *photos[:3], "--consent", "Signed form")
        recording = render_visit(photos[4], self.directory / "frames")
        self.run("edge", "front-1.door", "--camera", recording)


@pytest.fixture(scope="module")
def site_template(tmp_path_factory):
    cli = CliSession(tmp_path_factory.mktemp("template"))
    cli.run("init", "--host", "localhost", "--no-liveness", "--models", get_model_directory())
    return cli.site_directory


@pytest.fixture
def cli(site_template, tmp_path):
    cli = CliSession(tmp_path)
    shutil.copytree(site_template, cli.site_directory)
    for default_port, port in zip((8883, 8884, 8885, 8886), find_free_ports(4), strict=True):
        cli.replace_setting(f"port = {default_port}\n", f"port = {port}\n")
    return cli


def test_new_site_enrols_grants_and_erases_person(cli, orl):
    name = SPECIAL_CHARACTER_NAME
    cli.python = REAL_PYTHON  # the fork server's preloading would hide a missing import
    assert "start `doorward centre`" in cli.run("door", "add", "Front", succeeds=False)
    events_log = cli.directory / "events.log"
    follow_command = [*DOORWARD_COMMAND, "events", "-f", "--site", cli.site_directory]
    with cli.run_centre() as centre, run_in_background(follow_command, events_log):
        assert "running already" in cli.run("centre", succeeds=False)
        cli.run_first_visit(orl[5])
        wait_until(lambda: f"Front / #1  Granted: {name}" in events_log.read_text())
        assert "--consent" in cli.run("enrol", "No consent", orl[6][0], succeeds=False)
        assert "exists already" in cli.run("door", "add", "Front 1", succeeds=False)
    assert centre.returncode == 0
    cli.python = sys.executable
    for private_path in ("site", "front-1.door", "front-1.door.state"):
        assert (cli.directory / private_path).stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) == 0

    with cli.run_centre():
        [event] = cli.list_records("events")
        assert (event["person"], event["granted"], event["unlocked"]) == (name, True, True)
        [person] = cli.list_records("people", "list")
        assert (person["name"], person["photos"], person["consent"]) == (name, 3, "Signed form")
        assert name in cli.run("people", "list")
        cli.run("enrol", name.upper(), orl[5][5], "--consent", "Again", "--replace")
        [updated] = cli.list_records("people", "list")
        assert (updated["id"], updated["photos"], updated["consent"]) == (person["id"], 1, "Again")
        cli.run("people", "erase", name, "--yes")
        cli.run("door", "revoke", "Front / #1")
        assert cli.list_records("door", "list")[0]["revoked_at"]
        assert "Granted: an erased person" in cli.run("events")


def test_centre_with_external_broker_and_database_starts_no_server(cli, orl):
    url = create_database(migrated=False)
    cli.replace_setting("[database]\n", f'[database]\nurl = "{url}"\n')
    broker = MosquittoConfig(Site(cli.site_directory))
    cli.replace_setting("[broker]\n", '[broker]\nhost = "127.0.0.1"\n')
    with cli.run_centre(REAL_PYTHON) as centre:
        assert psutil.Process(centre.pid).children() == [find_child(centre.pid, MATCHER_MODULE)]
        cli.run("door", "add", "Front")
        cli.run("enrol", "Subject 5", *orl[5][:3], "--consent", "Signed form")
        config_path = broker.path / "mosquitto.conf"
        config_path.write_text(config_path.read_text().replace(" \n", " 127.0.0.1\n", 1))
        with broker.run_broker():
            wait_until(lambda: "Connected to the broker" in cli.centre_log.read_text())
            recording = render_visit(orl[5][4], cli.directory / "frames")
            cli.run("edge", "front.door", "--camera", recording)
        assert cli.list_records("events")[0]["person"] == "Subject 5"


def test_centre_restarts_killed_children_and_leaves_no_orphan(cli):
    with cli.run_centre(REAL_PYTHON) as centre:
        supervisor = psutil.Process(centre.pid)
        children = set(supervisor.children())
        servers = children - {find_child(centre.pid, MATCHER_MODULE)}
        assert sorted(server.name() for server in servers) == ["mosquitto", "postgres"]
        assert all(server.uids().effective != 0 for server in servers)
        for child in children:
            child.kill()
        wait_until(lambda: len(set(supervisor.children()) - children) == 3)
        wait_until(lambda: cli.centre_log.read_text().count("Answering doors") > 1)
        wait_until(lambda: run_cli_subprocess("events", cwd=cli.directory).returncode == 0)
        assert {child.nice() for child in supervisor.children()} == {os.nice(0)}
        assert supervisor.nice() == min(os.nice(0) + 5, 19)

        descendants = supervisor.children(recursive=True)
        centre.kill()
        wait_until(lambda: all(map(has_exited, descendants)))
    with cli.run_centre():
        assert cli.list_records("door", "list") == []


def test_centre_with_port_in_use_names_setting_and_stops_postgres(cli):
    settings = Site(cli.site_directory).settings
    with socket.create_server(("127.0.0.1", settings.broker.port)):
        assert "change broker.port" in cli.run("centre", succeeds=False)
    socket.create_server(("127.0.0.1", settings.database.port)).close()


def test_init_without_models_creates_no_site(tmp_path, no_network_env):
    result = run_cli_subprocess("init", cwd=tmp_path, env=no_network_env)
    assert result.returncode == 1
    assert "cannot download" in result.stderr
    assert "--models DIR" in result.stderr
    assert not (tmp_path / "site").exists()


def test_reprovisioned_door_does_not_send_old_events(cli, orl):
    edge_command = ("edge", "front-1.door", "--camera", "frames")
    with cli.run_centre():
        cli.run_first_visit(orl[5])
    cli.run(*edge_command)
    with cli.run_centre():
        cli.run("door", "revoke", "Front / #1")
        assert "revoked" in cli.run(*edge_command, succeeds=False)
        (cli.directory / "front-1.door").unlink()
        cli.run("door", "add", "Front / #1")
        cli.run(*edge_command)
        assert [event["reason"] for event in cli.list_records("events")] == ["recognised"] * 2


def test_centre_with_corrupt_file_names_it_and_does_not_reinitialise(cli):
    with cli.run_centre():
        pass
    for name in ("keys/secret", "registry/metadata/timestamp.json", "postgres/data/PG_VERSION"):
        path = cli.site_directory / name
        original_content = path.read_bytes()
        path.write_bytes(b"")
        error = cli.run("centre", succeeds=False)
        assert name.partition("/")[0] in error
        assert "restore it from a backup" in error
        path.write_bytes(original_content)


@pytest.mark.parametrize("password", ["Hunter%zz2", "a@Hunter"])
def test_malformed_database_url_error_omits_password(cli, password):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        port = closed_socket.getsockname()[1]
        url = f"postgresql://me:{password}@127.0.0.1:{port}/x"
        cli.replace_setting("[database]\n", f'[database]\nurl = "{url}"\n')
        assert "Hunter" not in cli.run("events", succeeds=False)


def test_init_does_not_overwrite_existing_site(cli):
    assert "not empty" in cli.run("init", "--models", get_model_directory(), succeeds=False)


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_error"),
    [
        ("unlock_seconds", "unlock_second", "did you mean settings.unlock_seconds"),
        ("unlock_seconds = 5", "unlock_seconds = 5000", "less than or equal to 60"),
        ("BEGIN PRIVATE KEY-----\n", "BEGIN PRIVATE KEY-----\nAAAA", "copy the file again"),
    ],
)
def test_edge_with_invalid_door_file_names_error(empty_site, old_text, new_text, expected_error):
    door = empty_site.add_door()
    door.path.write_text(door.path.read_text().replace(old_text, new_text))
    result = run_cli_subprocess("edge", door.path, "--camera", "0")
    assert result.returncode == 1
    assert expected_error in result.stderr
    assert door.config.identity.sealing_key not in result.stderr
