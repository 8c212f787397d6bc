"""Classes and clusters, from files and as scikit-learn estimators."""

import numpy as np
import pytest
from sklearn import datasets, metrics
from sklearn.utils.estimator_checks import check_estimator

from martdsl.methods.samples.estimators import PoissonClassifier, PoissonClustering

CLASSIFY = 'density rho = samples("table.csv")\nclassify "kind"'
CLUSTER = 'density rho = samples("table.csv")\ncluster'
CORNERS = [[0, 0], [7, 0], [0, 7]]


def few(classes, each):
    shown = np.full(len(classes), -1)
    for name in np.unique(classes):
        shown[np.flatnonzero(classes == name)[:each]] = name
    return shown


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [PoissonClassifier(), PoissonClustering(), PoissonClustering(2)], ids=repr)
def test_scikit_learns_own_checks(estimator):
    assert {check["status"] for check in check_estimator(estimator)} <= {"passed", "skipped"}


@pytest.mark.parametrize("method", ["graph", "diffusion-map"])
def test_unequal_classes_with_text_labels_in_mixed_units(load, method):
    points, classes = datasets.make_blobs([800, 150, 50], centers=CORNERS, random_state=0)
    fresh, truth = datasets.make_blobs(300, centers=CORNERS, random_state=1)
    names, units = np.array(["ash", "birch", "cedar", ""]), np.array([1e-6, 1e4])
    table = dict(zip("ab", (points * units).T, strict=True)) | {"c": 7, "kind": names[few(classes, 4)]}
    solution = load(CLASSIFY, table=table).solve(method=method)
    assert np.mean(solution(np.column_stack([fresh * units, np.full(300, 7)])) == names[truth]) > 0.97


def test_the_held_out_accuracy_covers_that_on_new_rows(load):
    points, classes = datasets.make_blobs(4000, centers=[[0, 0], [2, 0]], random_state=0)
    table = {"a": points[:1000, 0], "b": points[:1000, 1], "kind": classes[:1000]}
    solution = load(CLASSIFY, table=table).solve()
    result = solution.results["accuracy"]
    assert abs(np.mean(solution(points[1000:]).astype(int) == classes[1000:]) - result.value) <= result.error < 0.04


def test_pixels_keep_their_common_scale():
    points, classes = datasets.load_digits(return_X_y=True)
    shown = few(classes[::-1], 10)[::-1]
    assert np.mean(PoissonClassifier().fit(points, shown).transduction_ != classes) < 0.1


def test_duplicates_and_outliers_change_no_class():
    points, classes = datasets.make_moons(600, noise=0.05, random_state=0)
    awkward = np.vstack([points, np.repeat(points[10:20], 50, axis=0), [[1e7, 1e7]]])
    model = PoissonClassifier().fit(awkward, np.append(few(classes, 2), np.full(501, -1)))
    assert np.array_equal(model.predict(points), classes)
    assert model.predict_proba(points).sum(axis=1) == pytest.approx(1)


@pytest.mark.filterwarnings("ignore:the graph is disconnected")
def test_a_code_for_missing_values_does_not_flatten_its_column():
    points, classes = datasets.make_blobs(600, centers=CORNERS, random_state=0)
    points[-40:, 1] = -9999
    assert np.mean((PoissonClassifier().fit(points, few(classes, 3)).transduction_ == classes)[:-40]) > 0.98


def test_a_part_without_a_label_is_named():
    points, classes = datasets.make_blobs(300, centers=[[0, 0], [30, 0], [45, 0]], random_state=0)
    points[:, 1] = 0
    with pytest.warns(UserWarning, match="disconnected.* 100 rows"):
        model = PoissonClassifier().fit(points, np.where(classes == 2, -1, few(classes, 5)))
    assert np.array_equal(model.transduction_, np.minimum(classes, 1))


@pytest.mark.parametrize(("statement", "method"), [(" 2", "graph"), ("", "graph"), (" 2", "diffusion-map")])
def test_moons_label_new_points(load, statement, method):
    points, _ = datasets.make_moons(1000, noise=0.06, random_state=0)
    fresh, halves = datasets.make_moons(300, noise=0.06, random_state=1)
    solution = load(CLUSTER + statement, table={"a": points[:, 0], "b": points[:, 1]}).solve(method=method)
    assert metrics.adjusted_rand_score(halves, solution(fresh)) > 0.98


@pytest.mark.parametrize("count", [2, 3, 5, 8])
def test_the_count_of_touching_blobs_is_found(count):
    centres = 7 * np.column_stack(np.divmod(np.arange(count), 3))
    points, classes = datasets.make_blobs(400 * count, centers=centres @ [[1, 1], [1, -1]] / 2**0.5, random_state=count)
    model = PoissonClustering().fit(points)
    assert model.n_clusters_ == count
    assert metrics.adjusted_rand_score(classes, model.labels_) > 0.97


def test_touching_species_of_iris_are_told_apart():
    points, species = datasets.load_iris(return_X_y=True)
    assert metrics.adjusted_rand_score(species, PoissonClustering(3).fit_predict(points)) > 0.85


def test_touching_moons_keep_their_curved_border():
    points, halves = datasets.make_moons(1000, noise=0.13, random_state=0)
    assert metrics.adjusted_rand_score(halves, PoissonClustering(2).fit_predict(points)) > 0.9


def test_a_far_speck_of_outliers_is_not_a_cluster():
    points, classes = datasets.make_blobs(2000, centers=[[0, 0], [4, 4]], random_state=0)
    speck = 500 + np.random.default_rng(0).normal(size=(15, 2))
    with pytest.warns(UserWarning, match="15 outliers"):
        model = PoissonClustering(2).fit(np.vstack([points, speck]))
    assert metrics.adjusted_rand_score(classes, model.labels_[:2000]) > 0.95


def test_more_parts_than_clusters_and_no_clusters_at_all_are_named():
    with pytest.warns(UserWarning, match="disconnected into 3 parts"):
        PoissonClustering(2).fit(datasets.make_blobs(300, centers=CORNERS, cluster_std=0.2, random_state=0)[0])
    with pytest.warns(UserWarning, match="only 20 rows"):
        PoissonClustering(2).fit(datasets.make_blobs([400, 20], centers=[[0, 0], [50, 50]], random_state=0)[0])
    with pytest.warns(UserWarning, match="no clear gap"):
        PoissonClustering().fit(np.random.default_rng(0).random((1000, 2)))


@pytest.mark.parametrize("task", ['classify "label"', "cluster 2"])
def test_a_short_time_gives_a_smaller_graph_and_says_so(on_samples, task):
    halves = np.arange(6000) % 2
    points = np.random.default_rng(0).normal(size=(6000, 2)) + 9 * halves[:, None]
    labels = {"label": np.where(np.arange(6000) < 4, np.array(["a", "b"])[halves], "")} if "label" in task else {}
    solution = on_samples(points, task, **labels).solve(max_time=1e-9)
    assert (solution.status, solution.record.backend, solution.record.device) == ("unconverged", "numpy", "cpu")
    assert "only 2,000 of the rows" in solution.warnings[0]
    found = solution(points)
    assert np.mean((found == found[0]) == (halves == 0)) > 0.99
