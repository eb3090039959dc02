import contextlib
import os
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest
from worker_tasks import raise_input_error, wait_for_peer

from neurochip.common.errors import InputError, NeurochipError, SettingError
from neurochip.common.worker_pool import WorkerDiedError, WorkerPool, WorkerTask

UNGUARDED_SCRIPT = """
import os, time
from functools import partial
from neurochip.common.worker_pool import WorkerPool

pool = WorkerPool("os")
print(pool.call_in_worker(os.getpid), flush=True)
pool.call_in_worker(partial(time.sleep, 3600))
"""


@pytest.fixture
def barrier_directory(tmp_path):
    """A directory named after this process. The test must leave no child process."""
    directory = tmp_path / str(os.getpid())
    directory.mkdir()
    children = psutil.Process().children()
    yield directory
    assert psutil.Process().children() == children


def run_two_tasks(directory, worker_action, on_progress=lambda *_: None):
    function = partial(wait_for_peer, directory, worker_action)
    tasks = [WorkerTask("b", function, 3.0), WorkerTask("a", function, is_local=True)]
    with WorkerPool("worker_tasks", jobs=2) as pool:
        return pool.run_tasks(tasks, on_progress)


def test_run_tasks_returns_results_in_task_order(barrier_directory):
    progress = []
    worker_pid, local_pid = run_two_tasks(
        barrier_directory, int, lambda _, done, total: progress.append(done / total)
    )
    assert worker_pid != local_pid == os.getpid()
    assert progress == sorted(progress)
    assert progress[0] == 0 < progress[-1] <= 1


@pytest.mark.parametrize(
    ("worker_action", "error_type", "message"),
    [
        (raise_input_error, InputError, "invalid input"),
        (partial(os._exit, 1), NeurochipError, "fewer --jobs"),
    ],
)
def test_run_tasks_reports_worker_failure(barrier_directory, worker_action, error_type, message):
    with pytest.raises(error_type, match=message):
        run_two_tasks(barrier_directory, worker_action)


def test_pool_rejects_zero_jobs():
    with pytest.raises(SettingError, match="1 or more"):
        WorkerPool("worker_tasks", jobs=0)


def test_interrupt_kills_busy_worker(barrier_directory):
    def raise_interrupt(label, done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_two_tasks(barrier_directory, partial(time.sleep, 3600), raise_interrupt)


def test_pool_reuses_worker_and_replaces_dead_one():
    with WorkerPool("os") as pool:
        first_pid = pool.call_in_worker(os.getpid)
        assert pool.call_in_worker(os.getpid) == first_pid != os.getpid()
        with pytest.raises(WorkerDiedError, match="exit code 3"):
            pool.call_in_worker(partial(os._exit, 3))
        assert pool.call_in_worker(os.getpid) != first_pid
    with pytest.raises(WorkerDiedError, match="shut down"):
        pool.call_in_worker(os.getpid)


def test_worker_of_unguarded_script_exits_with_parent(tmp_path):
    (path := tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    with subprocess.Popen([sys.executable, path], stdout=subprocess.PIPE) as parent:
        assert parent.stdout
        worker = psutil.Process(int(parent.stdout.readline()))
        time.sleep(0.2)  # so that the worker is in its second call, not reading stdin
        parent.kill()
    deadline_s = time.monotonic() + 60
    with contextlib.suppress(psutil.NoSuchProcess):
        while worker.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline_s
            time.sleep(0.1)
