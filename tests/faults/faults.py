"""The faults. Each is a function of a random generator, and reverts its own effect."""

import time
from contextlib import contextmanager
from functools import partial

MIN_FAULT_SECONDS, MAX_FAULT_SECONDS = 0.5, 6.0


def build_matcher_faults(environment):
    centre = environment.matchers["centre"]
    return _build_crash_faults("the matcher", environment.matchers["matcher"]) | {
        "kill the centre's management": lambda _: centre.kill_management(),
        "kill the centre's matcher": lambda _: centre.kill_matcher(),
        "freeze the centre": partial(_hold_fault, centre.freeze),
        "freeze the centre's management": partial(_hold_fault, centre.freeze_management),
        "freeze the centre's matcher": partial(_hold_fault, centre.freeze_matcher),
    }


def build_centre_faults(environment):
    faults = build_matcher_faults(environment)
    faults |= _build_crash_faults("the broker", environment.broker) | _build_crash_faults(
        "Postgres", environment.postgres
    )
    for name, proxies in environment.proxies.items():
        faults |= _build_network_faults(name, proxies)
    for role, process in environment.matchers.items():
        faults[f"jump the clock of the {role}"] = partial(_skew_clock, process)
    return faults | {
        "fill the disk of the centre": partial(
            _hold_fault, environment.matchers["centre"].fill_disk
        ),
        "repeat every message": partial(_hold_fault, environment.injector.duplicate_messages),
        "replay old messages": lambda rng: environment.injector.replay(rng, _draw_duration(rng)),
    }


def build_door_faults(workload):
    return {
        **_build_crash_faults("an agent", workload),
        **_build_network_faults("a door", workload.proxies),
        "jump the clock of a door": partial(_skew_clock, workload.agent),
        "fill the disk of a door": partial(_hold_fault, workload.agent.fill_disk),
    }


@contextmanager
def disrupt_proxies(proxies, disrupt):
    for proxy in proxies:
        disrupt(proxy)
    try:
        yield
    finally:
        for proxy in proxies:
            proxy.restore()


def _build_crash_faults(name, process):
    return {
        f"kill {name}": lambda _: process.kill(),
        f"freeze {name}": partial(_hold_fault, process.freeze),
    }


def _build_network_faults(name, proxies):
    def hold_disruption(disrupt, rng):
        delay = rng.uniform(0.1, 1.5)
        _hold_fault(partial(disrupt_proxies, proxies, lambda proxy: disrupt(proxy, delay)), rng)

    return {
        f"cut {name}": partial(hold_disruption, lambda proxy, _: proxy.disconnect()),
        f"stall {name}": partial(hold_disruption, lambda proxy, _: proxy.stall()),
        f"delay {name}": partial(
            hold_disruption, lambda proxy, delay: setattr(proxy, "delay", delay)
        ),
    }


def _skew_clock(process, rng):
    _hold_fault(partial(process.skew_clock, rng.choice([-9, -3, 3, 9])), rng)


def _hold_fault(fault, rng):
    with fault():
        time.sleep(_draw_duration(rng))


def _draw_duration(rng):
    return rng.uniform(MIN_FAULT_SECONDS, MAX_FAULT_SECONDS)
