"""Supervising a centre's matcher, against a fake on the other end of the channel."""

import os
import queue
import subprocess
import sys
import threading
from contextlib import contextmanager
from multiprocessing import Pipe
from pathlib import Path
from types import SimpleNamespace

import pytest

from broker.runtime import ThreadSupervisor
from cloud_matcher.timeouts import DEFAULT_CENTRE_TIMEOUTS
from infra.errors import SiteError
from infra.runtime import matcher_supervisor
from infra.runtime.matcher_process import MATCHER_MODULE, MatcherConfig, MatcherReport
from infra.site.settings import SiteSettings
from tests.harness.waiting import wait_until

CONFIG = MatcherConfig(
    name="centre",
    directory=Path("site"),
    settings=SiteSettings(id="0" * 16, host="localhost"),
    timeouts=DEFAULT_CENTRE_TIMEOUTS,
)


class FakeMatcher:
    def __init__(self):
        self.channel, self.child_channel = Pipe()
        self.exit_code, self.stop_timeout = -9, None

    def stop(self, timeout_seconds):
        self.channel.close()
        self.stop_timeout = timeout_seconds
        return self.exit_code

    def finish_loading(self, *flooding_door_ids):
        assert MatcherConfig.model_validate_json(self.child_channel.recv_bytes()) == CONFIG
        self.child_channel.recv_bytes()
        report = MatcherReport(
            checks={"answering": True}, flooding_door_ids=flooding_door_ids, metrics=[]
        )
        self.child_channel.send_bytes(report.model_dump_json().encode())

    def exit(self, exit_code):
        self.exit_code = exit_code
        self.child_channel.close()


@contextmanager
def run_supervisor(monkeypatch, **constants):
    defaults = {
        "_POLL_SECONDS": 0.01,
        "_MIN_RESTART_DELAY_SECONDS": 0.001,
        "_RESPONSE_TIMEOUT_SECONDS": 600,
        "_MAX_UNANSWERED_POLLS": 10**6,
    }
    for name, value in (defaults | constants).items():
        monkeypatch.setattr(matcher_supervisor, name, value)
    launched = queue.SimpleQueue()
    state = SimpleNamespace(
        get_next=lambda: launched.get(timeout=60),
        blocked_ids=[],
        database_down=threading.Event(),
        failed=threading.Event(),
    )

    def launch():
        launched.put(matcher := FakeMatcher())
        return matcher

    state.supervisor = matcher_supervisor.MatcherSupervisor(
        launch, CONFIG, state.database_down.is_set, state.blocked_ids.append
    )
    with ThreadSupervisor([state.supervisor.run], state.failed.set):
        yield state


def test_crashed_matcher_is_restarted_with_bounded_backoff(monkeypatch, caplog):
    with run_supervisor(monkeypatch, _MAX_RESTART_DELAY_SECONDS=0.004) as state:
        (matcher := state.get_next()).finish_loading("flooder")
        wait_until(lambda: state.blocked_ids == ["flooder"] and state.supervisor.is_answering())
        for _ in range(4):
            matcher.exit(1)
            matcher = state.get_next()
            assert not state.supervisor.is_answering()
        [restarts] = state.supervisor.collect()
        assert restarts.samples[0].value == 4
    assert [record.args[1] for record in caplog.records] == [0.001, 0.002, 0.004, 0.004]


def test_hung_matcher_is_killed_and_replaced(monkeypatch):
    with run_supervisor(monkeypatch, _MAX_UNANSWERED_POLLS=2) as state:
        (matcher := state.get_next()).finish_loading()
        state.get_next()
        assert matcher.stop_timeout == 0


def test_unresponsive_matcher_is_not_reported_as_answering(monkeypatch):
    with run_supervisor(monkeypatch, _RESPONSE_TIMEOUT_SECONDS=0) as state:
        (matcher := state.get_next()).finish_loading()
        matcher.child_channel.recv_bytes()
        wait_until(lambda: state.supervisor.get_checks() == {})


def test_first_matcher_that_cannot_start_fails_the_centre(monkeypatch):
    with pytest.raises(SiteError, match="status 1"), run_supervisor(monkeypatch) as state:  # noqa: PT012
        state.get_next().exit(1)
        wait_until(state.failed.is_set)


def test_matcher_that_lost_postgres_starts_once_it_is_back(monkeypatch):
    with run_supervisor(monkeypatch) as state:
        (matcher := state.get_next()).child_channel.recv_bytes()
        state.database_down.set()
        matcher.exit(os.EX_TEMPFAIL)
        matcher = state.get_next()
        assert not matcher.child_channel.poll(0.05)
        state.database_down.clear()
        matcher.finish_loading()
        wait_until(state.supervisor.is_answering)


def test_matcher_imports_no_web_framework_or_scikit_learn():
    script = f"import sys, {MATCHER_MODULE}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"fastapi", "jinja2", "openpyxl", "sklearn", "starlette", "uvicorn"} & {*modules}
