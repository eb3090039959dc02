"""Sweeps of a user's own network, on real worker processes."""

import json
import shutil
from pathlib import Path

import pandas as pd
import psutil
import pytest

import neurochip
from neurochip.protocol.sweep.plan import SweepPlan
from neurochip.protocol.sweep.store import open_store
from neurochip.schema.code_files import collect_code_files

EXAMPLES = Path(__file__).parents[2] / "examples"
NETWORK = """
import os
from pathlib import Path

import psutil

import own_network

LOG = Path(os.environ["SWEEP_LOG"])
KILL = LOG.with_suffix(".kill")


def build(seed, cell_count, drive):
    print("output of user code")
    with (LOG / "builds").open("a") as file:
        file.write(f"{psutil.Process().pid} {seed} {Path(__file__).parent}\\n")
    if seed == 2 and KILL.exists():
        process = psutil.Process().parent() if KILL.read_text() else psutil.Process()
        KILL.unlink()
        process.kill()
        os._exit(1)
    if seed == 3:
        raise RuntimeError("<b>no third network</b>")
    return own_network.build(int((Path(__file__).parent / "data" / "size.txt").read_text()), drive)
"""
SHORT_PHASES = {"listen.duration": "5 s", "condition.duration": "3 s"}
OPTIONS = [f"--set={key}={value}" for key, value in SHORT_PHASES.items()]
DELAYS = {"delay": ["2ms", "0.02 s"]}


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    project_directory = tmp_path_factory.mktemp("réseau un")
    (project_directory / "data").mkdir()
    (project_directory / "data" / "size.txt").write_text("200")
    (project_directory / "mine.py").write_text(NETWORK)
    shutil.copy(EXAMPLES / "own_network.py", project_directory)
    text = (EXAMPLES / "own_network.toml").read_text()
    (project_directory / "mine.toml").write_text(text.replace("own_network.py", "mine.py"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SWEEP_LOG", str(project_directory))
        yield project_directory


def pop_worker_builds(project_directory):
    """Return the PID, seed and directory of each build in a worker since the last call."""
    lines = [line.split(" ", 2) for line in (project_directory / "builds").read_text().splitlines()]
    (project_directory / "builds").write_text("")
    return [line for line in lines if int(line[0]) != psutil.Process().pid]


def run_sweep(project_directory, out, vary=DELAYS, **options):
    options = {"seeds": 2, "controls": ["replay"], "changes": SHORT_PHASES} | options
    return neurochip.sweep(project_directory / "mine.toml", vary, out=out, **options)


@pytest.fixture(scope="module")
def initial_sweep(project_directory):
    project_directory.with_suffix(".kill").write_text("")
    return run_sweep(project_directory, project_directory / "first", jobs=1), pop_worker_builds(
        project_directory
    )


@pytest.fixture
def sweep_copy(initial_sweep, tmp_path):
    return shutil.copytree(initial_sweep[0].out, tmp_path / "again")


def test_sweep_row_matches_standalone_run(project_directory, initial_sweep, tmp_path):
    table = pd.read_csv(initial_sweep[0].out / "results.csv")
    assert table.iloc[:, :3].to_numpy().tolist() == [
        [delay, seed, control]
        for delay in DELAYS["delay"]
        for seed in (1, 2)
        for control in ("none", "replay")
    ]
    pd.testing.assert_frame_equal(table, initial_sweep[0].table)
    protocol = neurochip.load_protocol(
        project_directory / "mine.toml", SHORT_PHASES | {"delay": "20 ms"}
    )
    standalone = neurochip.run(protocol, seed=2, control="replay", out=tmp_path).metrics
    assert list(table) == ["delay", "seed", "control", *standalone]
    last_row = (initial_sweep[0].out / "results.csv").read_text().splitlines()[-1].split(",")
    cells = [float(cell or "nan") for cell in last_row[3:]]  # pandas would round them
    assert cells == pytest.approx(list(standalone.values()), 0, 0, nan_ok=True)
    assert table["cortex_rate_hz"].nunique() > 4
    expected_files = {"results.csv", "statistics.csv", "report.html", "figure.png", "sweep.sqlite"}
    assert {path.name for path in initial_sweep[0].out.iterdir()} == expected_files


def test_workers_are_reused_and_killed_run_is_retried(initial_sweep):
    result, builds = initial_sweep
    assert not result.failures
    assert len(builds) == 8 + 1
    assert len({pid for pid, _, _ in builds}) == 2
    assert not any(psutil.pid_exists(int(pid)) for pid, _, _ in builds)


def test_restart_executes_new_runs_and_reports_failures(
    project_directory, sweep_copy, command, caplog
):
    before = (sweep_copy / "results.csv").read_text().splitlines()
    pop_worker_builds(project_directory)
    code, out, _ = command(
        *(
            "sweep",
            project_directory / "mine.toml",
            "--vary",
            "delay=2ms,5ms",
            "--seeds",
            "2-3",
            *OPTIONS,
        ),
        *("--controls", "replay", "--jobs", 1, "--keep", "--out", sweep_copy),
    )
    assert (code, "2 runs in" in out, "8 finished earlier; 4 FAILED" in out) == (1, True, True)
    assert sorted(seed for _, seed, _ in pop_worker_builds(project_directory)) == [
        "2",
        "2",
        "3",
        "3",
    ]
    after = (sweep_copy / "results.csv").read_text().splitlines()
    assert [line for line in after if not line.startswith("5ms,2,")] == before
    assert [line[:3] for line in after[5:8]] == ["5ms", "5ms", "0.0"]
    assert "delay=5ms, seed 3" in caplog.text
    page = (sweep_copy / "report.html").read_text("utf-8")
    assert "&lt;b&gt;no third network" in page
    assert "Spikes of one sender trigger" in page
    real, replay = sorted(sweep_copy.glob("runs/5ms_*/*"))
    pulses_s = [neurochip.Recording(run).pulses_s().tolist() for run in (real, replay)]
    assert pulses_s[0] == pytest.approx(pulses_s[1], abs=3 / 62)  # the maximum shift in 3 s
    assert pulses_s[0]
    assert json.loads((real / "summary.json").read_text())["metrics"]["pulses"] == len(pulses_s[0])


def test_interrupt_retains_finished_runs(project_directory, sweep_copy):
    def raise_interrupt(label, done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_sweep(
            project_directory,
            sweep_copy,
            controls=["replay", "sham"],
            jobs=1,
            on_progress=raise_interrupt,
        )
    assert (pd.read_csv(sweep_copy / "results.csv")["control"] == "sham").sum() == 2
    assert "Missing: 2 runs" in (sweep_copy / "report.html").read_text("utf-8")
    assert not any(
        psutil.pid_exists(int(pid)) for pid, _, _ in pop_worker_builds(project_directory)
    )


def test_restart_rejects_different_sweep(project_directory, sweep_copy, tmp_path):
    files = {path: path.read_bytes() for path in sweep_copy.iterdir()}
    moved = tmp_path / "moved"
    shutil.copytree(project_directory, moved, ignore=shutil.ignore_patterns("first", "builds"))
    assert run_sweep(moved, sweep_copy, {"conditioning.delay": ["20 ms"]}).new_runs == 0
    assert run_sweep(project_directory, sweep_copy).new_runs == 0
    (moved / "data" / "size.txt").write_text("100")
    for directory, options, message in [
        (
            project_directory,
            {"changes": SHORT_PHASES | {"conditioning.current": "9uA"}},
            "was '40 uA', and is now '9",
        ),
        (
            project_directory,
            {"vary": {"conditioning.current": ["9 uA"]}},
            "it varies .*conditioning.delay",
        ),
        (project_directory, {"engine": "brian2"}, "on the numba engine"),
        (moved, {}, "from 'size.txt' has changed in"),
    ]:
        with pytest.raises(neurochip.NeurochipError, match=message):
            run_sweep(directory, sweep_copy, **options)
    plan = SweepPlan(project_directory / "mine.toml", DELAYS, SHORT_PHASES, 1, (), "numba")
    with (
        open_store(sweep_copy, plan),
        pytest.raises(neurochip.NeurochipError, match="Another sweep"),
    ):
        run_sweep(project_directory, sweep_copy)
    assert {path: path.read_bytes() for path in sweep_copy.iterdir()} == files
    with pytest.raises(neurochip.NeurochipError, match="never overwritten"):
        run_sweep(project_directory, moved)


@pytest.mark.parametrize("is_absolute", [False, True])
def test_data_outside_code_directory_is_not_sent(tmp_path, is_absolute):
    (tmp_path / "code").mkdir()
    data, code = tmp_path / "weights.txt", tmp_path / "code" / "mine.py"
    code.write_text("def build(path): ...")
    for path in (data, code.with_name("computed.txt"), code.with_name("unused.txt")):
        path.write_text("1")
    files = collect_code_files(f"{code}:build", [str(data) if is_absolute else "../weights.txt"])
    input_files = [str(data), str(code.with_name("computed.txt"))]
    assert list(files.read_contents(input_files)) == ["mine.py", "computed.txt"]


def test_dask_matches_local_table_despite_killed_worker(project_directory, initial_sweep, tmp_path):
    from distributed import LocalCluster

    pop_worker_builds(project_directory)
    project_directory.with_suffix(".kill").write_text("the Dask worker")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=2, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **loopback
    ) as cluster:
        result = run_sweep(project_directory, tmp_path / "out", scheduler=cluster.scheduler_address)
        builds = pop_worker_builds(project_directory)
        # A killed worker's child is a zombie until the system reaps it.
        processes = psutil.process_iter(["status"])
        live_pids = {item.pid for item in processes if item.info["status"] != psutil.STATUS_ZOMBIE}
        assert not live_pids & {int(pid) for pid, _, _ in builds}
    assert not project_directory.with_suffix(".kill").exists()
    assert len({pid for pid, _, _ in builds}) >= 2
    assert str(project_directory) not in {directory for _, _, directory in builds}
    for name in ("results.csv", "statistics.csv"):
        assert (result.out / name).read_bytes() == (initial_sweep[0].out / name).read_bytes()
