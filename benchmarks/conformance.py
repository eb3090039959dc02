"""Runs Brian2's own installed test suite on the `neurochip` device, and counts the outcomes.

    python benchmarks/conformance.py [PYTEST_ARGUMENT ...]

`set_device` followed by `brian2.test()` would pass without ever using the device, because a fixture
resets it before each test. This gives the device to that fixture, and checks which tests reach it.
"""

import gc
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import brian2 as b2
import pytest
from brian2.devices.device import all_devices
from brian2.tests import PreferencePlugin, make_argv

import neurochip.engine  # noqa: F401
from neurochip.common.errors import UnsupportedError

MARKERS = "not standalone_only and not long"
DEFAULT_DEVICE_TEST = "test_set_reset_device_implicit"  # asserts that it is the one in use
# The device ignores `codegen.target`, but several tests of users' functions skip themselves unless
# it is "numpy". These two check the messages of Brian2's NumPy code generator, and so still skip.
NUMPY_CODEGEN_TESTS = ("test_error_message", "test_ufunc_at_vectorisation")
NAME_REUSE_TESTS = ("test_network_operations_name", "test_store_restore_restore_synapses")
OUTCOMES = (
    "passed, on the compiled step",
    "failed",
    "refused: point neurons",
    "refused: compartmental neurons",
    "passed, with no step to run",
    "skipped by Brian2",
)


class OutcomeCollector:
    """A pytest plugin that sorts each test into one of `OUTCOMES`."""

    def __init__(self) -> None:
        self.outcomes: dict[str, str] = {}
        self.reasons: Counter[str] = Counter()
        self._ticks_before = 0

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        target = "auto" if item.name in NUMPY_CODEGEN_TESTS else "numpy"
        item.config.brian_prefs["codegen.target"] = target
        # Brian2 collects garbage at each run, which would take most of the time.
        gc.freeze()
        if item.name in NAME_REUSE_TESTS:
            gc.unfreeze()
            gc.collect()
        self._ticks_before = all_devices["neurochip"].compiled_ticks

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Iterator[None]:
        report: Any = yield
        if report.when == "call" or not report.passed:
            self.outcomes[item.nodeid] = self._classify_outcome(
                report, call.excinfo and call.excinfo.value
            )
        return report

    def _classify_outcome(self, report: Any, error: BaseException | None) -> str:
        if isinstance(error, AssertionError):  # the test may have expected some other error
            error = error.__context__
        if isinstance(error, UnsupportedError):
            reason = str(error).split("): ", 1)[1].split(". ")[0].split(" '")[0]
            self.reasons[reason] += 1
            return OUTCOMES[3 if "compartmental" in reason else 2]
        if report.passed:
            stepped = all_devices["neurochip"].compiled_ticks > self._ticks_before
            return OUTCOMES[0 if stepped else 4]
        return OUTCOMES[1 if report.failed else 5]


def main(arguments: list[str]) -> int:
    b2.prefs.reset_to_defaults()
    preferences = PreferencePlugin(b2.prefs, fail_for_not_implemented=False)
    preferences.device = "neurochip"
    collector = OutcomeCollector()
    tests = make_argv([str(Path(b2.__file__).parent / "tests")], markers=MARKERS)
    with tempfile.TemporaryDirectory() as directory:
        options = ["-o", f"cache_dir={directory}", "--tb=short", "--disable-warnings"]
        options += ["-k", f"not {DEFAULT_DEVICE_TEST}", *arguments]
        pytest.main([*tests, *options], plugins=[preferences, collector])

    counts = Counter(collector.outcomes.values())
    print(f"\n| Tests of Brian2 {b2.__version__} | Count |\n|---|---:|")
    for outcome in OUTCOMES:
        print(f"| {outcome} | {counts[outcome]} |")
    accepted = counts[OUTCOMES[0]] + counts[OUTCOMES[1]]
    fraction = accepted / max(accepted + counts[OUTCOMES[2]], 1)
    print(
        f"\nAccepted {fraction:.1%} of the tests that run a point-neuron network. Refused because:"
    )
    for reason, count in collector.reasons.most_common():
        print(f"- {reason}: {count}")
    return int(counts[OUTCOMES[1]] > 0 or accepted == 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
