"""Convert a recording to NWB, CSV, MAT-files, pandas and Neo."""

import importlib.util
import re
from pathlib import Path
from typing import TYPE_CHECKING

from neurochip.common.atomic import publish_atomically
from neurochip.common.csv_writer import open_csv
from neurochip.common.errors import InputError
from neurochip.common.paths import StrPath, expand_user_path
from neurochip.io.export.tables import ExportTable, create_tables, list_signals
from neurochip.io.recording import Recording

if TYPE_CHECKING:
    import neo
    import pandas as pd


def export(run: Recording | StrPath, target: StrPath, table: str | None = None) -> Path:
    """Write a run to an NWB file, a MAT-file or CSV files, atomically.

    Parameters
    ----------
    run
        A run's output directory, its result or its `Recording`.
    target
        `FILE.nwb` or `FILE.mat` for the whole run, `FILE.csv` for one table, or a new or empty
        directory for a CSV file of each table except the voltage.
    table
        The table to write to `FILE.csv`. The default is the table named `FILE`.

    Returns
    -------
    Path
        `target`, with `~` expanded.

    Raises
    ------
    InputError
        If `target` exists or has another suffix, `table` is unknown, the recording is empty or
        damaged, or PyNWB is needed and not installed.
    NeurochipError
        If the disk is full.
    """
    recording, target = _open_recording(run), expand_user_path(target)
    suffix = "" if target.is_dir() else target.suffix.lower()
    if re.fullmatch(r"\.[a-z]\w{0,3}", suffix) and suffix not in (".nwb", ".mat", ".csv"):
        raise InputError(
            f"Cannot write '{target}': give FILE.nwb, FILE.mat, FILE.csv or a directory"
        )
    if table is not None and suffix != ".csv":
        raise InputError(f"--table requires a CSV file, such as {table}.csv, not '{target}'")
    if suffix == ".nwb" and importlib.util.find_spec("pynwb") is None:
        raise InputError(f"Writing '{target}' needs: pip install \"neurochip[nwb]\"")
    selected_table = _get_table(recording, table or target.stem) if suffix == ".csv" else None
    with publish_atomically(target) as temporary_path:
        if selected_table:
            _write_table(selected_table, temporary_path)
        elif suffix == ".nwb":
            from neurochip.io.export.nwb import write_nwb

            write_nwb(recording, temporary_path)
        elif suffix == ".mat":
            from neurochip.io.export.matlab import write_matlab

            write_matlab(recording, temporary_path)
        else:
            temporary_path.mkdir(exist_ok=True)
            for name, export_table in create_tables(recording).items():
                _write_table(export_table, temporary_path / f"{name}.csv")
    return target


def to_pandas(run: Recording | StrPath, table: str) -> pd.DataFrame:
    """Return one of a run's tables as a DataFrame.

    Parameters
    ----------
    run
        A run's output directory, its result or its `Recording`.
    table
        The table's name, such as "pulses", "events", "trials" or "signals.PHASE".

    Returns
    -------
    pandas.DataFrame
        The rows, with times in seconds and voltage in microvolts.

    Raises
    ------
    InputError
        If `table` is unknown, or the recording is empty or damaged.
    """
    import pandas as pd

    blocks = _get_table(_open_recording(run), table).iter_blocks()
    return pd.concat(map(pd.DataFrame, blocks), ignore_index=True)


def to_neo(
    run: Recording | StrPath, phase: str | None = None, ground_truth: bool = False
) -> neo.Block:
    """Return a run as Neo objects.

    Parameters
    ----------
    run
        A run's output directory, its result or its `Recording`.
    phase
        The only phase to convert. The default is every phase.
    ground_truth
        Whether to add a `SpikeTrain` with the true spikes of each cell.

    Returns
    -------
    neo.Block
        A block with one `Segment` for each phase.

    Raises
    ------
    InputError
        If `phase` is unknown, or the recording is empty or damaged.
    """
    from neurochip.io.export.neo_block import create_neo_block

    recording = _open_recording(run)
    phases = list(recording.phases) if phase is None else [phase]
    return create_neo_block(recording, phases, ground_truth)


def _open_recording(run: Recording | StrPath) -> Recording:
    recording = run if isinstance(run, Recording) else Recording(run)
    if not recording.phases:
        raise InputError("The recording is empty: the run stopped at 0 s.")
    return recording


def _get_table(recording: Recording, name: str) -> ExportTable:
    tables = create_tables(recording)
    tables |= {key: signal.create_table() for key, signal in list_signals(recording).items()}
    if name not in tables:
        raise InputError(f"This run has no table '{name}'; choose one of {', '.join(tables)}")
    return tables[name]


def _write_table(table: ExportTable, path: Path) -> None:
    with open_csv(path, line_ending="\n") as writer:
        for index, block in enumerate(table.iter_blocks()):
            if index == 0:
                writer.write_rows([block.keys()])
            writer.write_columns(block.values())
