"""The CPU time and memory of a running site, for each of its components."""

import os
from collections import Counter
from contextlib import suppress

import psutil

_COMPONENT_BY_PROGRAM = {"mosquitto": "broker", "postgres": "postgres"}


class SiteResources:
    """Covers `centres` with all their descendants, and the servers that this process started."""

    def __init__(self, centres):
        self._centres = centres

    def read_cpu_seconds(self):
        """Return each component's CPU time, including that of its children which have exited."""
        seconds = self._sum_by_component(lambda process: sum(process.cpu_times()[:4]))
        seconds["simulated_doors"] = sum(os.times()[:2])
        return seconds

    def read_memory_mb(self):
        """Return each component's proportional set size, in which a shared page counts once."""
        sizes = self._sum_by_component(lambda process: process.memory_full_info().pss)
        sizes["total"] = sizes.total()
        return {component: round(size / 1e6) for component, size in sizes.items()}

    def _sum_by_component(self, measure):
        centre_trees = {
            process for root in self._centres for process in (root, *root.children(recursive=True))
        }
        totals = Counter()
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                fallback = "centre" if process in centre_trees else None
                if component := _COMPONENT_BY_PROGRAM.get(process.name(), fallback):
                    totals[component] += measure(process)
        return totals
