"""A running centre whose disk fills. The free space and the failed writes are simulated."""

import errno
from unittest.mock import Mock

from cloud_matcher.services import alarms, doors
from infra.runtime import disk_monitor
from infra.runtime.certificates import run_renewals
from infra.servers import mosquitto
from tests.harness.console import open_session
from tests.harness.waiting import wait_until


def test_centre_warns_of_low_space_and_recovers_from_full_disk(empty_site, monkeypatch):
    free_bytes = Mock(return_value=10**9)
    monkeypatch.setattr(disk_monitor, "measure_free_bytes", free_bytes)
    acl_path = empty_site.site.directory / "broker" / "acl"

    def list_alarms():
        return [(alarm.reason, alarm.ongoing) for alarm in alarms.list_alarms(empty_site.context)]

    with open_session(empty_site, "Guard", "guard") as http:

        def get_readiness():
            response = http.get("/readyz")
            return response.status_code, {name for name, ok in response.json().items() if not ok}

        wait_until(lambda: list_alarms() == [("centre_disk_low", True)])
        assert get_readiness() == (200, {"disk_space"})
        assert "Whole site" in http.get("/alarms").text
        assert 'doorward_disk_free_bytes{directory="site"} 1e+09' in http.get("/metrics").text

        free_bytes.return_value = 0
        with monkeypatch.context() as patch:
            write = Mock(side_effect=OSError(errno.ENOSPC, "No space left on device"))
            patch.setattr(mosquitto, "write_atomically", write)
            doors.add_door(empty_site.context, {"name": "Front"})
            wait_until(lambda: write.called)
            wait_until(lambda: get_readiness() == (503, {"disk_space", "disk_writable"}))

        free_bytes.return_value = 10**12
        wait_until(lambda: doors.get_door(empty_site.context, "Front").id in acl_path.read_text())
        wait_until(lambda: list_alarms() == [("centre_disk_low", False)])
        assert get_readiness() == (200, set())


def test_renewal_is_retried_soon_after_failed_write():
    renew = Mock(side_effect=[OSError(errno.ENOSPC, "No space left on device"), None])
    stop = Mock(wait=Mock(side_effect=[False, False, True]))
    run_renewals([renew], 3600, stop)
    assert [call.args[0] for call in stop.wait.call_args_list] == [3600, 60, 3600]
