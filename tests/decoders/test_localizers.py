import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from neurochip.decoders import ART, LVQ, SOM, OnlineKMeans, WinnerTakeAll, select_winner

UNIFORM_POINTS = np.random.default_rng(0).random((1500, 2))


def compute_distortion(model):
    return cdist(UNIFORM_POINTS, model.cluster_centers_, "sqeuclidean").min(axis=1).mean()


def test_online_kmeans_distortion_is_within_5_percent_of_batch():
    batch = KMeans(12, n_init=3, random_state=0).fit(UNIFORM_POINTS)
    assert compute_distortion(OnlineKMeans(12).fit(UNIFORM_POINTS)) < 1.05 * compute_distortion(
        batch
    )


def test_online_kmeans_single_row_updates_match_formula():
    model = OnlineKMeans(2, learning_rate=0.25)
    for row in ([0.0], [10.0], [2.0]):
        model.partial_fit([row])
    assert model.cluster_centers_.ravel().tolist() == [0.5, 10.0]


def test_select_winner_matches_argmax():
    random = np.random.default_rng(0)
    drives = [random.normal(size=random.integers(1, 40)) for _ in range(300)]
    for drive in [*drives, [0, 1, 1 + 1e-12], [3, 5, 5, 4], [2, 2]]:
        assert select_winner(drive) == np.argmax(drive)


def test_winner_take_all_clusters_by_direction():
    random = np.random.default_rng(0)
    groups = random.integers(3, size=300)
    rows = (np.eye(3)[groups] + random.normal(0, 0.05, (300, 3))) * random.uniform(1, 9, (300, 1))
    assert adjusted_rand_score(groups, WinnerTakeAll(3).fit_predict(rows)) == 1


def test_art_cluster_count_depends_on_vigilance():
    model = ART(1.0).partial_fit([[0.0], [0.8], [3.0]])
    assert model.cluster_centers_.ravel().tolist() == [0.4, 3.0]
    counts = [
        len(ART(vigilance).fit(UNIFORM_POINTS).cluster_centers_) for vigilance in (2, 0.4, 0.2, 0.1)
    ]
    assert counts[0] == 1
    assert (np.diff(counts) > 0).all()


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_som_preserves_topology(method):
    map_2d = getattr(SOM((4, 4)), method)(UNIFORM_POINTS)
    assert np.corrcoef(pdist(map_2d.grid_), pdist(map_2d.cluster_centers_))[0, 1] > 0.95
    centers_1d = getattr(SOM((10,)), method)(UNIFORM_POINTS[:, :1]).cluster_centers_.ravel()
    assert abs(np.sign(np.diff(centers_1d)).sum()) == 9


def test_som_update_matches_formula():
    model = SOM((3,), radius=1.0, learning_rate=0.1).fit(UNIFORM_POINTS[:20, :1])
    model.cluster_centers_[:] = [[0.0], [1.0], [2.0]]
    model.partial_fit([[-1.0]])
    expected = [0 - 0.1, 1 - 0.2 * np.exp(-0.5), 2 - 0.3 * np.exp(-2)]
    assert model.cluster_centers_.ravel() == pytest.approx(expected)


def test_lvq_update_matches_formula():
    model = LVQ(learning_rate=0.1).fit([[0.0], [10.0]], ["a", "b"])
    assert model.partial_fit([[2.0]], ["a"]).prototypes_.ravel() == pytest.approx([0.2, 10])
    assert model.partial_fit([[8.0]], ["a"]).prototypes_.ravel() == pytest.approx([0.2, 10.2])


def test_lvq_needs_two_prototypes_per_class_for_xor():
    labels = (UNIFORM_POINTS > 0.5).sum(axis=1) % 2
    assert LVQ(1).fit(UNIFORM_POINTS, labels).score(UNIFORM_POINTS, labels) < 0.7
    assert LVQ(2).fit(UNIFORM_POINTS, labels).score(UNIFORM_POINTS, labels) > 0.95
