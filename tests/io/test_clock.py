import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neurochip.io.base.clock import fit_block_clock, fit_sample_clock
from neurochip.io.base.intervals import intersect_intervals, is_within_intervals, merge_intervals

INDICES = np.arange(600_000)


def fit_array(times_s):
    return fit_sample_clock(lambda start, stop: times_s[start:stop], len(times_s))


def test_even_timestamps_are_only_probed():
    read_counts = []

    def read_timestamps(start, stop):
        read_counts.append(stop - start)
        return 5 + np.arange(start, stop) / 30_000

    assert fit_sample_clock(read_timestamps, 10**10) == (30_000, 5, [], None)
    assert sum(read_counts) < 1000


@pytest.mark.parametrize("index", [1, 2**18, 2**18 + 1, 599_999])
@pytest.mark.parametrize("dropped_count", [1, 5000, -400])
def test_jump_is_located_exactly(index, dropped_count):
    times_s = 5 + (INDICES + dropped_count * (index <= INDICES)) / 2000
    assert fit_array(times_s) == (2000, 5, [(index, times_s[index])], None)


@pytest.mark.parametrize(
    "times_s", [(INDICES / 30_000).round(4), (900 + INDICES / 30_000).astype(np.float32)]
)
def test_rounded_timestamps_have_no_jump(times_s):
    clock = fit_array(times_s)
    assert (clock.jumps, clock.error_message) == ([], None)
    assert clock.rate_hz == pytest.approx(30_000, rel=1e-5)


def test_measured_rate_replaces_nominal_rate():
    clock = fit_block_clock([512] * 9000, np.arange(9000) * 512 / 32_000.4, 32_000)
    assert (clock.rate_hz, clock.jumps) == (pytest.approx(32_000.4, rel=1e-12), [])


@pytest.mark.parametrize(
    ("times_s", "cause"),
    [
        (INDICES / 2000 + 0.01 * np.sin(INDICES / 1e5), "not evenly spaced"),
        (np.random.default_rng(0).exponential(size=5000).cumsum(), "not evenly spaced"),
        (np.where(INDICES == 0, np.nan, INDICES), "missing"),
        (np.zeros(100), "do not increase"),
    ],
)
def test_irregular_timestamps_set_error_message(times_s, cause):
    assert cause in fit_array(times_s).error_message


INTERVAL_LISTS = st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), max_size=5)


@given(INTERVAL_LISTS, INTERVAL_LISTS)
def test_interval_operations_match_sets(first, second):
    cells = [{n for start, stop in pairs for n in range(start, stop)} for pairs in (first, second)]
    common = intersect_intervals(merge_intervals(first), None, merge_intervals(second))
    starts = np.arange(21)
    expected = [{n, n + 1} <= cells[0] & cells[1] for n in starts]
    assert is_within_intervals(common, starts, starts + 2).tolist() == expected
