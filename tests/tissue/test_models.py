import pytest
from brian2.utils.logger import catch_logs

from neurochip.engine import open_engine
from neurochip.schema.loader import load_protocol
from neurochip.simulation.ports import build_tissue


@pytest.mark.parametrize("name", ["spike-triggered", "corticospinal", "fes-two-cells"])
def test_tissue_builds_without_warnings(name):
    with catch_logs() as warnings:
        tissue = build_tissue(load_protocol(name).tissue, seed=1)
        open_engine(tissue.network, "brian2", seed=1, namespace=tissue.namespace)
    assert not [text for _, kind, text in warnings if "unused" not in kind]  # from other tests
