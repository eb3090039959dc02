import pytest
from sklearn.utils.estimator_checks import check_estimator

from neurochip import decoders as d

TIME_ORDER_CHECKS = dict.fromkeys(
    ["check_methods_sample_order_invariance", "check_methods_subset_invariance"],
    "a bin's output depends on the bins before it",
)
FAST_SETTINGS = {"spread": "classic", "penalty": 0.01, "max_iter": 3}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        d.OnlineKMeans(3),
        d.WinnerTakeAll(3, epochs=2),
        d.ART(1.5),
        d.SOM((3,)),
        d.LVQ(),
        d.RBFNetwork(5, training="supervised", **FAST_SETTINGS),
        d.MixtureOfExperts(2, gate="softmax", competitive=True, **FAST_SETTINGS),
        d.LocalDecoder(d.RBFNetwork(5, **FAST_SETTINGS), taps=2, stride=1),
        d.WienerDecoder(),
        d.KalmanDecoder(lag=0),
        d.HistoryDecoder(),
        d.LVQDecoder(d.LVQ()),
        d.make_decoder("lda"),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_estimator_passes_sklearn_checks(estimator):
    reads_history = type(estimator).__name__.endswith("Decoder") and hasattr(estimator, "reset")
    expected_failures = TIME_ORDER_CHECKS if reads_history else {}
    results = check_estimator(estimator, expected_failed_checks=expected_failures, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert not failed
    assert sum(r["status"] == "passed" for r in results) > 30
