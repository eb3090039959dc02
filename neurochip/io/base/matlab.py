"""Load a MAT file of any version into one representation.

SciPy decodes versions 4 to 7. Version 7.3 is HDF5, which h5py decodes; its large arrays stay on
disk, as no library that loads a whole 7.3 file can leave them there.
"""

import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from neurochip.common.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csc_array

type MatlabValue = (
    dict[str, MatlabValue] | list[MatlabValue] | str | NDArray[Any] | LazyArray | csc_array | None
)

MAX_EAGER_BYTES = 1 << 20


class LazyArray:
    """A numeric array in a version 7.3 file. Indexing reads only the selected elements.

    Like the arrays that are loaded, it has MATLAB's axis order and no axis of length 1.
    """

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset  # keeps the file open
        self.shape: tuple[int, ...] = tuple(n for n in reversed(dataset.shape) if n != 1)
        self.dtype: np.dtype[Any] = dataset.dtype
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> NDArray[Any]:
        """Read `key`: an integer, a slice or (once) an ascending list for each leading axis."""
        indices = iter(key if isinstance(key, tuple) else (key,))
        selection = [0 if n == 1 else next(indices, slice(None)) for n in self._dataset.shape[::-1]]
        try:
            return self._dataset[tuple(reversed(selection))].T
        except OSError as error:
            raise _create_read_error(self._dataset.file.filename, error) from None

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[()], dtype)


def load_matlab(path: Path) -> dict[str, MatlabValue]:
    """Return the variables of the MAT file at `path`, by name.

    A struct is a dict. A cell array, a struct array or a multi-row char array is a list in
    MATLAB's linear order. Text is a str. A sparse matrix is a `csc_array`. A numeric or logical
    array has no axis of length 1, so a scalar has 0 dimensions; in version 7.3, a numeric one
    above `MAX_EAGER_BYTES` is a `LazyArray`. An object (table, string, function handle) is None.
    """
    from scipy.io import loadmat, matlab

    try:
        with path.open("rb") as file, warnings.catch_warnings(record=True, action="always") as log:
            if matlab.matfile_version(file)[0] == 2:
                return _convert_hdf5_fields(open_hdf5(path))
            # MATLAB stores whole doubles as integers. mat_dtype restores their class, but it also
            # discards imaginary parts.
            variables = loadmat(file, mat_dtype=True, spmatrix=False)
            if any(warning.category is np.exceptions.ComplexWarning for warning in log):
                variables = loadmat(file, spmatrix=False)
        return {
            name: _convert_scipy_value(value)
            for name, value in variables.items()
            if not name.startswith("__")
        }
    except InputError, FileNotFoundError, PermissionError, MemoryError:
        raise
    except Exception as error:  # the libraries raise many exception types on a damaged file
        raise _create_read_error(path, error) from None


def open_hdf5(path: Path) -> Any:
    """Open `path` with h5py. The file closes when its last dataset is garbage-collected."""
    try:
        import h5py
    except ImportError:
        raise InputError(f"reading '{path}' needs: pip install \"neurochip[nwb]\"") from None
    return h5py.File(path, "r")


def _create_read_error(path: Path | str, cause: Exception) -> InputError:
    return InputError(f"'{path}' is damaged, or is not a .mat file ({cause}); save it again")


def _convert_scipy_value(value: Any) -> MatlabValue:
    from scipy.sparse import csc_array, issparse

    if issparse(value):
        return csc_array(value)
    if type(value) is not np.ndarray:  # SciPy's subclasses hold objects
        return None
    if fields := value.dtype.names:
        rows = value.ravel("F")
        structs = [{name: _convert_scipy_value(row[name]) for name in fields} for row in rows]
        return _unwrap_single(structs)
    if value.dtype.kind == "O":
        return [_convert_scipy_value(cell) for cell in value.ravel("F")]
    if value.dtype.kind == "U":
        return _unwrap_single(value.ravel("F").tolist() or [""])
    return value.squeeze() if value.size else np.empty(0)


def _convert_hdf5_fields(group: Any) -> dict[str, MatlabValue]:
    return {name: _convert_hdf5_node(group[name]) for name in group if not name.startswith("#")}


def _convert_hdf5_node(node: Any) -> MatlabValue:
    from scipy.sparse import csc_array

    matlab_class = np.asarray(node.attrs.get("MATLAB_class", "")).astype(str).item()
    if "MATLAB_object_decode" in node.attrs:
        return None
    if "MATLAB_sparse" in node.attrs:
        shape = int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
        return csc_array((node.get("data", []), node.get("ir", []), node["jc"]), shape)
    if hasattr(node, "keys"):
        fields: dict[str, Any] = _convert_hdf5_fields(node)
        # In a struct array, each field is a list of references with no class of its own.
        if fields and all(
            isinstance(value, list) and "MATLAB_class" not in node[name].attrs
            for name, value in fields.items()
        ):
            records = zip(*fields.values(), strict=True)
            return [dict(zip(fields, record, strict=True)) for record in records]
        return fields
    if node.attrs.get("MATLAB_empty"):
        return {"char": "", "cell": [], "struct": []}.get(matlab_class, np.empty(0))
    if node.dtype.kind == "O":
        return [_convert_hdf5_node(node.file[reference]) for reference in np.ravel(node)]
    if matlab_class == "char":
        rows = np.atleast_2d(np.asarray(node, "<u2").T)
        return _unwrap_single([row.tobytes().decode("utf-16-le", "replace") for row in rows])
    if matlab_class == "logical":
        return np.asarray(node, bool).T.squeeze()
    if node.dtype.names:
        return (node["real"] + 1j * node["imag"]).T.squeeze()
    return LazyArray(node) if node.nbytes > MAX_EAGER_BYTES else np.asarray(node).T.squeeze()


def _unwrap_single(items: list[Any]) -> MatlabValue:
    return items[0] if len(items) == 1 else items
