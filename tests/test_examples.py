"""The tutorials, the manual's Python and the quick scripts in examples/ run as they are written.

So do those of the released manual, wherever today's differ from them.
"""

import contextlib
import re
import runpy
import shlex
import shutil
import signal
import sys
import zipfile
from pathlib import Path

import brian2
import pytest
from chip_signals import simulate_recording

import neurochip
from neurochip.schema import library

ROOT = Path(__file__).parents[1]
RELEASED_ROOT = zipfile.Path(ROOT / "tests" / "release" / "fixtures" / "manual.zip")
TUTORIALS = ["conditioning", "comparison"]
SCRIPTS = ["conditioning", "phase_locking", "recruitment", "textbook_maze", "textbook_prediction"]


def read_blocks(page, languages=r"\w+"):
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def list_python_programs(root):
    pages = [root / "README.md", *(root / "docs").rglob("*.md")]
    programs = {
        f"{page.parent.name}/{page.name}": "\n".join(
            code for _, code in read_blocks(page, "python")
        )
        for page in pages
        if page.stem.removeprefix("tutorial-") not in TUTORIALS
    }
    return {name: code for name, code in sorted(programs.items()) if code}


def list_scripts(root):
    return {name: (root / "examples" / f"{name}.py").read_text("utf-8") for name in SCRIPTS}


def list_tutorial_inputs(root, languages="sh|diff|python"):
    pattern = "docs/tutorials/{}.md" if root is ROOT else "docs/tutorial-{}.md"
    return {name: read_blocks(root / pattern.format(name), languages) for name in TUTORIALS}


def list_current_cases(cases):
    return [pytest.param(case, id=name) for name, case in cases.items()]


def list_changed_release_cases(list_cases):
    current_cases = list_cases(ROOT).values()
    return [
        pytest.param(case, id=f"released-{name}")
        for name, case in list_cases(RELEASED_ROOT).items()
        if case not in current_cases
    ]


@pytest.fixture(autouse=True)
def _short_protocols(monkeypatch, tmp_path):
    read_original = library.read_built_in_text

    def read_shortened(name):
        return re.sub(r'^duration = ".*?"', 'duration = "10 s"', read_original(name), flags=re.M)

    monkeypatch.setattr(library, "read_built_in_text", read_shortened)
    monkeypatch.chdir(tmp_path)
    yield
    brian2.set_device("runtime")  # the Brian2 guide leaves the neurochip device active


@pytest.mark.parametrize(
    "code",
    list_current_cases(list_python_programs(ROOT))
    + list_changed_release_cases(list_python_programs),
)
def test_manual_python_runs(code, request):
    code = re.sub(r"seeds=\d+", "seeds=1, jobs=1", code)
    for directory in set(re.findall(r'"(my-run|runs/[\w-]+)"', code)):
        neurochip.run("spike-triggered", out=directory)
    if "session.rhd" in code:
        shutil.copy(next(request.getfixturevalue("real_data").rglob("*.rhd")), "session.rhd")
    initial_names = {"neurochip": neurochip, "voltage_uv": simulate_recording(0, 12, 10)[0]}
    names = dict(initial_names)
    exec(code, names)
    assert names.keys() - initial_names.keys() - {"__builtins__"}


@pytest.mark.parametrize(
    "code", list_current_cases(list_scripts(ROOT)) + list_changed_release_cases(list_scripts)
)
def test_example_writes_figure_or_report(code, monkeypatch, tmp_path):
    Path("example.py").write_text(code, "utf-8")
    monkeypatch.setattr(sys, "argv", ["example.py"])
    runpy.run_path("example.py", run_name="__main__")
    assert [*tmp_path.rglob("*.png"), *tmp_path.rglob("report.html")]


@pytest.mark.parametrize(
    "blocks",
    list_current_cases(list_tutorial_inputs(ROOT, r"\w+"))
    + list_changed_release_cases(list_tutorial_inputs),
)
def test_tutorial_runs(blocks, command, monkeypatch):
    """Run the blocks in order: commands, file edits, Python, and checks of the shown output."""
    output, names = "", {}
    for language, block in blocks:
        match language:
            case "sh":
                lines = block.replace("\\\n", " ").splitlines()
                output = "".join(run_command_line(line, command, monkeypatch) for line in lines)
            case "diff":
                apply_diff(block)
            case "python":
                exec(block, names)
            case _:  # the runs are shorter here, so only the words can be the same
                assert find_words(block) - find_words(output) == set()


def run_command_line(line, command, monkeypatch):
    program, *arguments = shlex.split(reduce_run_count(line), comments=True)
    assert program == "neurochip"
    if ">" in arguments:
        Path(arguments[-1]).write_text(command(*arguments[:-2])[1], "utf-8")
        return ""
    with monkeypatch.context() as patched:
        if is_stopped := "Ctrl-C" in line:
            patched.setattr("neurochip.cli.run.show_progress_bar", interrupt_halfway)
        code, out, error = command(*arguments)
    assert (code != 0) == (is_stopped or "refused" in line), error
    return out + error


def reduce_run_count(line):
    """Keep a sweep's last two values, and cap the seeds at 5, which still extends the first 4."""
    line = re.sub(r"--seeds (\d+)", lambda n: f"--seeds {min(int(n[1]), 5)} --jobs 1", line)
    return re.sub(r"(--vary \S+=)\S+,(\S+,)", r"\1\2", line)


@contextlib.contextmanager
def interrupt_halfway():
    yield lambda doing, done, total: done >= total / 2 and signal.raise_signal(signal.SIGINT)


def apply_diff(diff):
    header, *hunks = diff.split("@@\n")
    path = Path(header.split()[-1])
    text = path.read_text("utf-8")
    for hunk in hunks:
        lines = hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    path.write_text(text, "utf-8")


def find_words(text):
    return set(re.findall(r"\b[a-z_][a-z_.]{3,}\b", text))
