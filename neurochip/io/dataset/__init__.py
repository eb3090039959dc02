"""Read spike counts and decoding targets from an NWB, MAT, NPZ or table file, or from a run."""

from collections.abc import Sequence

from neurochip.common.errors import InputError, SettingError
from neurochip.common.paths import StrPath, expand_user_path
from neurochip.io.base.contract import DecimalMark
from neurochip.io.dataset.arrays import read_3d_dataset, read_array_dataset
from neurochip.io.dataset.contract import Dataset
from neurochip.io.dataset.nwb import read_nwb_dataset
from neurochip.io.dataset.run import read_run_dataset
from neurochip.io.dataset.table import extract_table_dataset
from neurochip.io.table import TABLE_SUFFIXES, read_table

__all__ = ["Dataset", "read_dataset"]


def read_dataset(
    path: StrPath,
    counts: Sequence[str] = (),
    targets: Sequence[str] = (),
    *,
    axes: Sequence[str] = (),
    bin_ms: float | None = None,
    decimal: DecimalMark | None = None,
) -> Dataset:
    """Read the inputs and outputs of a decoder.

    Parameters
    ----------
    path
        An `.nwb`, `.mat` or `.npz` file, a text table, a workbook, or a run's output directory
        or result.
    counts, targets
        Names of variables or columns, or patterns such as `unit*`. `kin:3-4` selects columns 3
        and 4 of `kin`, counting from 1. Either can be omitted if the file is unambiguous.
    axes
        For a 3-D array of counts, the order of its axes "units", "trials" and "labels".
    bin_ms
        For NWB spike times, the bin width in milliseconds. The default is 50.
    decimal
        The decimal mark of a text table, "point" or "comma", if it is ambiguous.

    Returns
    -------
    Dataset
        The counts and targets, with one row for each bin or trial.

    Raises
    ------
    InputError
        If the file is missing, damaged or ambiguous, or a parameter does not apply to it.
    """
    path = expand_user_path(path)
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError(f"'{path}' does not exist")
    if not path.is_dir() and suffix not in (*TABLE_SUFFIXES, ".mat", ".npz", ".nwb"):
        raise InputError(
            f"'{path}' is not .nwb, .mat, .npz, a text table or a workbook; save it as one"
        )
    if bin_ms is not None and suffix != ".nwb":
        raise SettingError("bin", f"{bin_ms:g} ms", "only NWB spike times are binned; leave it out")
    if axes:
        if targets or suffix not in (".mat", ".npz"):
            hint = "this is for a 3-D array in .mat or .npz, whose labels are the target"
            raise SettingError("axes", ",".join(axes), hint)
        return read_3d_dataset(path, counts, axes)
    if path.is_dir():
        return read_run_dataset(path, counts, targets)
    if suffix in TABLE_SUFFIXES:
        return extract_table_dataset(read_table(path, decimal), counts, targets)
    if suffix == ".nwb":
        return read_nwb_dataset(path, counts, targets, 50.0 if bin_ms is None else bin_ms)
    return read_array_dataset(path, counts, targets)
