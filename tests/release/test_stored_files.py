"""Decoders and protocol files of release 0.1.0 load with the same meaning."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import neurochip
from neurochip.decoders import load_decoder
from neurochip.schema.document import to_document

FIXTURES = Path(__file__).parent / "fixtures"
REGRESSORS = ["rbf", "moe", "mlp", "wiener", "kalman"]
CLASSIFIERS = ["lvq", "perceptron", "lda"]
PROTOCOLS = sorted(path.stem for path in zipfile.Path(FIXTURES / "protocols.zip").glob("*.toml"))


def list_leaves(document, path=()):
    if not isinstance(document, dict):
        return {path: document}
    return {
        leaf_path: leaf
        for key, value in document.items()
        for leaf_path, leaf in list_leaves(value, (*path, key)).items()
    }


@pytest.mark.parametrize("name", REGRESSORS + CLASSIFIERS)
def test_saved_decoder_gives_released_predictions(name, tmp_path):
    shutil.unpack_archive(FIXTURES / "decoders.zip", tmp_path)
    decoder = load_decoder(tmp_path / f"{name}.npz")
    with np.load(tmp_path / "expected.npz") as expected:
        counts = expected["counts"]
        np.testing.assert_allclose(decoder.predict(counts), expected[f"{name}-predict"], atol=1e-9)
        if name in REGRESSORS:  # `step` continues from the history that was saved
            outputs = [decoder.step(row).copy() for row in counts]
            np.testing.assert_allclose(outputs, expected[f"{name}-step"], atol=1e-9)


def test_every_released_protocol_is_a_fixture():
    assert len(PROTOCOLS) == 18


@pytest.mark.parametrize("name", PROTOCOLS)
def test_protocol_file_resolves_to_released_settings(name, tmp_path, command):
    shutil.unpack_archive(FIXTURES / "protocols.zip", tmp_path)
    path = tmp_path / f"{name}.toml"
    expected = list_leaves(json.loads(path.with_suffix(".json").read_text("utf-8")))
    actual = list_leaves(json.loads(json.dumps(to_document(neurochip.load_protocol(path)))))
    assert {key: actual.get(key) for key in expected} == expected
    exit_code, output, error = command("check", path)
    assert exit_code == 0, error
    assert "is valid" in output
