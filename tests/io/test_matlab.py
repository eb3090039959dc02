import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from matlab_files import StructArray, write_matlab
from scipy import sparse

from neurochip.common.errors import InputError
from neurochip.io.base.matlab import LazyArray, load_matlab

MATRIX = np.arange(12.0).reshape(4, 3)


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_versions_load_to_same_values(tmp_path, version):
    variables = {
        "matrix": MATRIX,
        "counts": np.arange(5, dtype="i2"),
        "mask": np.array([True, False]),
        "session": {"fs": 2000.0, "units": "\N{MICRO SIGN}V", "channel": {"name": "V"}},
        "cells": [MATRIX[0], "text", [[MATRIX]], np.empty(0), ""],
        "units": StructArray([{"times": MATRIX[0], "id": 1.0}, {"times": MATRIX[1], "id": 2.0}]),
        "holder": {"cells": [1.0, 2.0]},
    }
    path = write_matlab(tmp_path / "a.mat", variables | {"s": sparse.csc_array(MATRIX)}, version)
    loaded = load_matlab(path)
    np.testing.assert_equal(loaded.pop("s").toarray(), MATRIX)
    np.testing.assert_equal(loaded, variables)
    assert [loaded[name].dtype for name in ("matrix", "counts", "mask")] == ["f8", "i2", bool]
    assert loaded["session"]["fs"].shape == ()


def test_complex_array_preserves_imaginary_part(tmp_path):
    path = write_matlab(tmp_path / "a.mat", {"spectrum": MATRIX + 1j}, "5")
    np.testing.assert_equal(load_matlab(path)["spectrum"], MATRIX + 1j)


def test_load_matlab_reads_native_version_7_3_file():
    pytest.importorskip("h5py")
    path = Path(scipy.io.__file__).parent / "matlab/tests/data/testhdf5_7.4_GLNX86.mat"
    if not path.exists():
        pytest.skip("SciPy was installed without its test data")
    np.testing.assert_allclose(load_matlab(path)["testdouble"], np.arange(9) * np.pi / 4)


def test_large_version_7_3_array_is_read_on_demand(tmp_path):
    signal = np.random.default_rng(0).normal(size=(400_000, 3))
    path = write_matlab(tmp_path / "a.mat", {"cells": [signal], "row": signal[:, 0]}, "7.3")
    load_matlab(path)  # imports the libraries
    tracemalloc.start()
    loaded = load_matlab(path)
    matrix, row = loaded["cells"][0], loaded["row"]
    chunks = matrix[10:20], matrix[10:20, [0, 2]], row[5:9]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < signal.nbytes / 20
    assert isinstance(matrix, LazyArray)
    assert (matrix.shape, row.shape) == ((400_000, 3), (400_000,))
    np.testing.assert_equal(chunks, (signal[10:20], signal[10:20, [0, 2]], signal[5:9, 0]))
    np.testing.assert_equal(np.asarray(matrix), signal)


@pytest.mark.parametrize("version", ["5", "7.3"])
@pytest.mark.parametrize("byte_count", [0, 60, 127, 150, -20])
def test_truncated_file_raises_input_error(tmp_path, version, byte_count):
    path = write_matlab(tmp_path / "a.mat", {"matrix": MATRIX}, version)
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(InputError, match=r"a\.mat' is damaged, or is not a \.mat file"):
        load_matlab(path)
