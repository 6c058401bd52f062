"""A centre's own matcher on a thread, where it starts at once and a test can inspect it."""

from contextlib import suppress
from multiprocessing import Pipe

from broker.runtime import start_call
from infra.runtime.centre_matcher import CentreMatcher


class ThreadLauncher:
    """A `launch_matcher` for `run_centre`. `app` is the `MatcherApp` that started last."""

    def __init__(self, database):
        self.app = None
        self._database = database

    def __call__(self):
        return _MatcherThread(self._run_matcher)

    def _run_matcher(self, channel):
        with channel, suppress(EOFError):
            child = CentreMatcher(channel)
            with child.run(self._database) as self.app:
                child.serve_reports(self.app)


class _MatcherThread:
    def __init__(self, run_matcher):
        self.channel, child_channel = Pipe()
        self._outcome = start_call(lambda: run_matcher(child_channel))

    def stop(self, _timeout_seconds):
        """Raise the matcher's exception, if any, so that the centre fails with it."""
        self.channel.close()
        self._outcome.result()
        return 0
