"""Helper threads that run the partitions of a network whenever that makes it faster."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import brian2 as b2
import numpy as np

from neurochip.common.validation import check_integer
from neurochip.engine.frontend import brian
from neurochip.engine.runtime.mailboxes import (
    DONE,
    MAILBOX_WORDS,
    RESULT,
    STATE,
    serve_partition,
)

MAX_THREADS = 64
_MAX_DEFAULT_THREADS = 2  # more have not been timed
_MIN_CELLS_PER_THREAD = 2500  # below this, synchronization costs more than it saves
_WINDOW_S = 0.01  # over which the speed is measured
_MAX_TRIAL_PERIOD = 64  # in windows
_MIN_GAIN = 1.1  # the speed-up that justifies occupying another core


def select_thread_count(objects: Sequence[Any], requested: int | None) -> int:
    """Return `requested`, or else a count that suits the network, the cores and OMP_NUM_THREADS."""
    if requested is not None:
        return check_integer("threads", requested, 1, MAX_THREADS)
    cell_count = sum(len(item) for item in objects if isinstance(item, b2.NeuronGroup))
    core_count = 1 if os.environ.get("OMP_NUM_THREADS") == "1" else os.process_cpu_count() or 1
    return max(1, min(core_count, _MAX_DEFAULT_THREADS, cell_count // _MIN_CELLS_PER_THREAD))


class HelperThreads:
    """One thread for each partition after the first. Each exits when the engine is not running."""

    def __init__(self, partition_count: int, timestep: np.ndarray) -> None:
        self.mailboxes = brian.allocate_aligned(MAILBOX_WORDS * partition_count, np.int64)
        self.error: Exception | None = None
        """An exception from a helper's kernel, which only bounds checking can raise."""
        self._threads: dict[int, threading.Thread | None] = dict.fromkeys(range(1, partition_count))
        self._timestep, self._is_running, self._is_serving = timestep, False, True
        self._batch_size, self._trial_period, self._windows_until_trial = 16, 2, 2
        if self._threads:
            serve_partition(self.mailboxes, 0, 0)  # compiles

    @contextlib.contextmanager
    def serve_engine(self) -> Iterator[None]:
        """Keep the helpers available for the duration of a `with` block."""
        self._is_running = True
        for index, thread in self._threads.items():
            if thread is None or not thread.is_alive():
                thread = threading.Thread(target=self._serve_partition, args=(index,), daemon=True)
                self._threads[index] = thread
                thread.start()
        try:
            yield
        finally:
            self._is_running = False

    def _serve_partition(self, index: int) -> None:
        """Serve partition `index` whenever that is faster, until the engine stops running.

        Helping is slower if a core is busy, or if the two cores share no cache. Both can change
        at any time, so the first helper periodically times the other mode for one window.
        """
        while self._is_running:
            score = self._score_window(index)
            if index == 1:
                self._windows_until_trial -= 1
                if self._windows_until_trial <= 0:
                    self._switch_mode_if_faster(score)

    def _switch_mode_if_faster(self, current_score: float) -> None:
        self._is_serving = not self._is_serving
        if self._score_window(1) > current_score:
            self._trial_period = 2
        else:
            self._is_serving = not self._is_serving
            self._trial_period = min(2 * self._trial_period, _MAX_TRIAL_PERIOD)
        self._windows_until_trial = self._trial_period

    def _score_window(self, index: int) -> float:
        """Help or sleep for one window. Return the ticks per second, discounted if helping."""
        is_serving = self._is_serving
        start_s, start_tick = time.perf_counter(), self._timestep.item()
        while (elapsed_s := time.perf_counter() - start_s) < _WINDOW_S:
            if not is_serving:
                time.sleep(_WINDOW_S)
            elif self._run_tasks(index, self._batch_size) == self._batch_size:
                is_short = time.perf_counter() - start_s - elapsed_s < _WINDOW_S / 4
                self._batch_size *= 1 + is_short
            elif not self._is_running:
                break
        speed = (self._timestep.item() - start_tick) / (time.perf_counter() - start_s)
        return speed / _MIN_GAIN if is_serving else speed

    def _run_tasks(self, index: int, max_task_count: int) -> int:
        try:
            return serve_partition(self.mailboxes, index, max_task_count)
        except Exception as error:
            self.error = error
            self.mailboxes[MAILBOX_WORDS * index + RESULT] = 0  # pauses the step
            self.mailboxes[MAILBOX_WORDS * index + STATE] = DONE
            return 0
