"""The identity of the package's code, as `resume`, sweeps and Dask use it."""

import shutil
import sys
from importlib import resources
from pathlib import Path

import grimp
import numpy as np
import pytest
from builder_files import read_files, run_interrupted, write_builder

import firmware_sim
import neurochip
from neurochip.common.source_digest import compute_source_digest
from neurochip.experiment import provenance
from neurochip.experiment.provenance import compute_package_digests, get_code_identity
from neurochip.protocol import runner
from neurochip.schema.user_code import compute_code_digest

SOURCE = """\
class Settings:
    rate_hz: float = 19.0

def check_value(value):
    if value < 0:
        raise ValueError("negative")
    return max(value, 1)
"""
RUN_PACKAGES = ("simulation", "schema", "experiment", "measures")
BEHAVIOR_CHANGE = "\nTICK_HZ = 5000\n"


def copy_packages(directory):
    for package in (neurochip, firmware_sim):
        source = Path(package.__file__).parent
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(source, directory / source.name, ignore=ignore)
    return directory


def append_text(path, text):
    path.write_text(path.read_text("utf-8") + text, "utf-8")


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("19.0\n", '19.00  # a comment\n    """A docstring."""\n', True),
        ("(value, 1)", "(\n        value,\n        1,\n    )", True),
        ('"negative"', 'f"{value} is negative"', True),
        ("\n", "\r\n", True),
        ("19.0", "51.0", False),
        ("<", "<=", False),
        ("ValueError", "KeyError", False),
        ("    return", "        return", False),
    ],
)
def test_source_digest_ignores_only_text_and_layout(old, new, is_same):
    digests = {compute_source_digest(text.encode()) for text in (SOURCE, SOURCE.replace(old, new))}
    assert (len(digests) == 1) == is_same


def test_package_digest_covers_models_but_not_interfaces(tmp_path):
    package = copy_packages(tmp_path) / "neurochip"
    original = compute_package_digests(package)
    assert original.items() <= get_code_identity().source.items()
    for name in ("cli/run.py", "report/run.py", "io/export/__init__.py"):
        append_text(package / name, BEHAVIOR_CHANGE)
    append_text(package / "tissue" / "motor.py", "# A comment\n")
    assert compute_package_digests(package) == original
    append_text(package / "tissue" / "motor.py", BEHAVIOR_CHANGE)
    changed = provenance.list_changed_keys(original, compute_package_digests(package))
    assert changed == ["neurochip.tissue"]


@pytest.mark.parametrize("prefix", provenance._IGNORED_MODULES)
def test_ignored_module_prefix_matches_a_file(prefix):
    # In a checkout, gui/ and protocols/ are outside the package directory.
    _, package, *_ = prefix.split("/")
    directory = resources.files(f"neurochip.{package}" if prefix.count("/") > 1 else "neurochip")
    assert any(Path(str(directory)).glob(f"{prefix.split('/', 2)[-1]}*"))


def test_simulation_and_metrics_import_no_ignored_module():
    graph = grimp.build_graph("neurochip", cache_dir=None)
    roots = set().union(*(graph.find_descendants(f"neurochip.{name}") for name in RUN_PACKAGES))
    roots.remove("neurochip.measures.sta")  # the results of the `sta` command
    modules = roots.union(*map(graph.find_upstream_modules, roots))
    paths = (f"{module.replace('.', '/')}{end}" for module in modules for end in (".py", "/"))
    ignored = {path for path in paths if path.startswith(provenance._IGNORED_MODULES)}
    assert ignored <= {"neurochip/measures/metric_descriptions.py"}  # which holds only text


@pytest.mark.parametrize(
    ("field", "change", "cause"),
    [
        ("source", {"neurochip.tissue": "0"}, "different source code in neurochip.tissue"),
        ("versions", {"numba": "0.1"}, "numba 0.1 instead of"),
        ("versions", {"neurochip": "0.1.9"}, None),
    ],
)
def test_resume_rejects_different_code(tmp_path, monkeypatch, field, change, cause):
    code, out = get_code_identity(), tmp_path / "out"
    other_code = code._replace(**{field: getattr(code, field) | change})
    with monkeypatch.context() as patch:
        patch.setattr(provenance, "get_code_identity", lambda: other_code)
        run_interrupted(write_builder(tmp_path), out)
    builders, stored = [f"{tmp_path / 'network.py'}:build"], read_files(out)
    if cause:
        with pytest.raises(neurochip.NeurochipError, match=f"{cause}.*--restart"):
            runner.resume(out, builders=builders)
        assert read_files(out) == stored
    else:
        assert runner.resume(out, builders=builders).resumed_at_s > 0


def test_unfinished_release_run_allows_only_report_and_restart(tmp_path, command):
    """Use a run of the release sweep's tiny.toml that release 0.1.0 recorded until a SIGINT."""
    out = tmp_path / "out"
    shutil.unpack_archive(Path(__file__).parent / "fixtures" / "unfinished-run.zip", out)
    recording = neurochip.Recording(out)
    assert 0 < recording.duration_s < recording.planned_duration_s
    assert command("report", out)[0] == 0
    stored = read_files(out)
    code, _, error = command("resume", out)
    assert (code, "neurochip 0.1.0" in error, "--restart" in error) == (1, True, True)
    restarted = runner.resume(out, restart=True)
    assert restarted.simulated_s == recording.planned_duration_s
    assert restarted.recording.about["seed"] == recording.about["seed"]
    assert read_files(out) == stored


def test_sweep_rejects_dask_worker_with_different_code(tmp_path):
    from distributed import Client, LocalCluster

    def use_other_code(is_imported):
        sys.path.insert(0, str(other_code))  # which the worker's subprocesses inherit
        for name in list(sys.modules) if is_imported else ():
            if name.startswith(("neurochip", "firmware_sim")):
                del sys.modules[name]

    def assert_rejected(name):
        with pytest.raises(neurochip.NeurochipError, match=r"other code.*in neurochip\.tissue"):
            neurochip.sweep(path, seeds=1, scheduler=cluster.scheduler_address, out=tmp_path / name)

    path, other_code = write_builder(tmp_path), copy_packages(tmp_path / "other")
    append_text(other_code / "neurochip" / "tissue" / "motor.py", BEHAVIOR_CHANGE)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=1, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **loopback
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.run(provenance.compute_code_identity)
        client.run(use_other_code, is_imported=False)
        assert_rejected("by-job")
        assert (tmp_path / "by-job" / "results.csv").read_text().splitlines() == ["seed,control"]
        client.run(use_other_code, is_imported=True)
        assert_rejected("on-connection")
        assert not (tmp_path / "on-connection").exists()


def test_user_decoder_has_private_random_state(tmp_path):
    from neurochip.experiment.components.decoder import RunningDecoder

    (tmp_path / "noisy.py").write_text(
        "import numpy as np\nfrom sklearn.linear_model import Ridge\n"
        "class Noisy(Ridge):\n"
        "    def predict(self, X):\n"
        "        return super().predict(X) + np.random.rand() + np.random.default_rng().random()\n"
        "def create():\n    return Noisy()"
    )
    changes = {"cursor.decoder": f"{tmp_path / 'noisy.py'}:create"}
    rows, outputs = np.random.default_rng(0).poisson(3, (60, 2)), []
    for _ in range(2):
        decoder = RunningDecoder(neurochip.load_protocol("cursor", changes).cursor)
        for row in rows:
            decoder.add_calibration_row(row, row * 0.1)
        outputs.append([decoder.decode_counts(row).tolist() for row in rows[:3]])
    assert outputs[0] == outputs[1]


def test_code_digest_covers_absolute_imports_within_package(tmp_path, monkeypatch):
    (tmp_path / "lab_code" / "decoders").mkdir(parents=True)
    (tmp_path / "lab_code" / "decoders" / "linear.py").write_text("from lab_code import filters")
    monkeypatch.syspath_prepend(tmp_path)
    digests = []
    for source in ("from lab_code.gains import GAIN", "from lab_code.gains import GAIN  # text"):
        for gain in (1, 2):
            (tmp_path / "lab_code" / "filters.py").write_text(source)
            (tmp_path / "lab_code" / "gains.py").write_text(f"GAIN = {gain}")
            digests.append(compute_code_digest("lab_code.decoders.linear:create"))
    assert digests[0] == digests[2] != digests[1] == digests[3]
