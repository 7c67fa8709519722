import numpy as np
import pandas as pd
import pytest
from helpers import PREDICTORS, assert_close, points, raster, reference
from scipy import stats
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import metrics as sk
from sklearn.model_selection import cross_val_score

import xsdm
from xsdm import evaluation as ev
from xsdm.evaluation.clustering import partition
from xsdm.models import GLM


@pytest.fixture(params=["continuous", "tied", "large"])
def case(request):
    table = reference(f"metrics_{request.param}.csv")
    return table["obs"], table["pred"], table["w"], reference("metrics.json")[request.param]


def test_metrics_equal_r(case):
    y, p, w, expected = case
    found = xsdm.evaluate(y, p, convention="r")
    shared = [key for key in found.index if key in expected and key != "cbi"]
    assert len(shared) == 32
    assert_close(found[shared], [expected[key] for key in shared])
    assert_close(found["cbi"], expected["cbi"], 5e-4)
    weighted = xsdm.evaluate(y, p, sample_weight=w)
    assert_close(
        weighted[["deviance_mean", "deviance_sum"]],
        [expected[f"deviance_weighted_{k}"] for k in ("mean", "sum")],
    )
    assert_close(weighted["deviance"], 2 * sk.log_loss(y, p, sample_weight=w))


def test_further_metrics_equal_sklearn(case):
    y, p, *_ = case
    found = xsdm.evaluate(y, p, threshold=0.4)
    expected = {
        "pr_auc": sk.average_precision_score(y, p),
        "brier": sk.brier_score_loss(y, p),
        "mcc": sk.matthews_corrcoef(y, p >= 0.4),
        "correlation": stats.pearsonr(y, p).statistic,
        "deviance_explained": sk.d2_log_loss_score(y, p),
        "mce": max(
            abs(y[rows].mean() - p[rows].mean())
            for rows in np.array_split(np.argsort(p.to_numpy(), kind="stable"), 10)
        ),
    }
    assert_close(found[list(expected)], list(expected.values()))


def test_boyce_variants_equal_ecospat(case):
    y, p, _, expected = case
    curve = ev.boyce_curve(p[y == 1], p, convention="r")
    assert_close(curve, [np.nan if r in (None, "NaN") else r for r in expected["boyce_ratio"]])
    assert_close(curve.index, expected["boyce_window_centre"])
    assert_close(
        ev.boyce_index(p[y == 1], p, keep_repeats=True, convention="r"),
        expected["cbi_keep_duplicates"],
        5e-4,
    )
    assert_close(
        ev.boyce_index(p[y == 1], p[y == 0], convention="r"),
        expected["cbi_absences_as_background"],
        5e-4,
    )


def test_thresholds_equal_dismo_and_ecospat(case):
    y, p, _, expected = case
    for rule, value in expected["dismo_threshold"].items():
        assert_close(ev.find_threshold(y, p, rule, convention="r"), value, 2e-8)
    assert_close(ev.find_threshold(y, p, "p10"), expected["presence_p10"])
    assert_close(ev.find_threshold(y, p, "max_tss_grid"), expected["ecospat_max_tss_threshold"])
    assert_close(ev.tss_curve(y, p).max(), expected["ecospat_max_tss"])
    assert ev.find_threshold(y, p, "min_presence") == p[y == 1].min()
    assert (p[y == 1] >= ev.find_threshold(y, p, "sensitivity")).mean() >= 0.9


@pytest.mark.parametrize(
    ("y", "p", "message"),
    [
        ([0, 1], [0.5], "one length"),
        ([0, 2], [0.1, 0.2], "0 and 1"),
        ([1, 1], [0.1, 0.2], "one of each"),
        ([0, 1], [0.1, np.nan], "missing"),
    ],
)
def test_bad_pairs_are_refused(y, p, message):
    with pytest.raises(ValueError, match=message):
        xsdm.evaluate(y, p)


@pytest.mark.parametrize(("metric", "theirs"), [("auc", "roc_auc"), ("brier", "neg_brier_score")])
def test_metrics_work_as_sklearn_scorers(train, metric, theirs):
    scores = [
        cross_val_score(GLM(), train[PREDICTORS], train["y"], scoring=s)
        for s in (ev.scoring(metric), theirs)
    ]
    assert_close(*scores)


@pytest.mark.parametrize("expected", reference("moran.json"))
def test_morans_i_equals_spdep(expected):
    counts = reference("moran_input.csv").pivot(index="row", columns="col", values="count")
    found = ev.morans_i(
        counts, **{key: expected[key] for key in ("neighbours", "style", "assumption")}
    )
    assert_close(
        found, [expected[key] for key in ("I", "expected", "variance", "z", "p_two_sided")]
    )


def test_record_autocorrelation_counts_records_in_squares():
    counts = np.random.default_rng(0).poisson(np.linspace(0.2, 4, 12)[:, None], (12, 9))
    counts[0, 0] = counts[-1, -1] = 1
    rows, columns = (index.ravel().repeat(counts.ravel()) for index in np.indices(counts.shape))
    records = points(500_700 + 2000 * columns, 5_000_900 + 2000 * rows, "EPSG:32633")
    assert_close(ev.record_autocorrelation(records, cell_km=2), ev.morans_i(counts))
    assert ev.record_autocorrelation(records.to_crs(4326), cell_km=4)["p"] < 0.01


def test_residual_autocorrelation_equals_the_dense_formula():
    rng = np.random.default_rng(0)
    xy = rng.random((80, 2))
    z = stats.zscore(xy[:, 0] + rng.normal(size=80) / 4)
    links = (cdist(xy, xy).argsort().argsort() <= 8) & ~np.eye(80, dtype=bool)
    assert_close(ev.residual_autocorrelation(xy, z)["I"], z @ (links / 8) @ z / (z @ z))


@pytest.mark.parametrize("name", ["untied", "tied"])
def test_sample_comparison_equals_r(name):
    expected = reference("two_samples.json")[name]
    samples = {"a": expected["a"], "b": expected["b"]}
    (welch,), (ranks,) = (
        ev.compare_samples(samples, alpha=alpha).itertuples() for alpha in (0.05, 0.1)
    )
    assert (welch.test, ranks.test) == ("Welch's t", "Wilcoxon-Mann-Whitney")
    assert_close(
        [welch.statistic, welch.p, welch.levene_p],
        [expected["welch"]["t"], expected["welch"]["p"], expected["levene"]["p"]],
    )
    assert_close([ranks.statistic, ranks.p], [expected["wilcoxon"]["W"], expected["wilcoxon"]["p"]])
    assert_close(
        [welch.shapiro_p_first, welch.shapiro_p_second],
        [expected[f"shapiro_{k}"]["p"] for k in "ab"],
        1e-6,
    )


def test_samples_of_one_value_do_not_differ():
    assert ev.compare_samples({"a": [1] * 10, "b": [1] * 4})["p"].tolist() == [1]


@pytest.mark.parametrize("expected", reference("cluster.json"))
def test_cluster_indices_equal_clvalid(expected):
    distances = squareform(pdist(reference("cluster_input.csv")))
    assert_close(ev.dunn_index(distances, np.array(expected["labels"])), expected["dunn"])
    if expected["method"] != "kmeans":  # R's solver may settle elsewhere.
        assert (
            sk.adjusted_rand_score(
                partition(distances, expected["method"], expected["k"]), expected["labels"]
            )
            == 1
        )


def test_cluster_maps_finds_the_families():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3, 20, 30))[[0, 0, 1, 1, 1, 2, 2]] + rng.normal(size=(7, 20, 30)) / 5
    values *= np.arange(1, 8)[:, None, None]
    values[0, :2] = np.nan
    maps = (
        raster(dict(zip("abcdefg", values, strict=True)))
        .to_dataarray("model")
        .chunk({"x": 7, "y": 9})
    )
    found = ev.cluster_maps(maps)
    distances = squareform(pdist(stats.zscore(values[:, 2:].reshape(7, -1), axis=1, ddof=1)))
    assert_close(found.distances, distances)
    assert found.labels.tolist() == [1, 1, 2, 2, 2, 3, 3]
    assert_close(
        found.validity["silhouette"].iloc[0],
        sk.silhouette_score(distances, found.labels, metric="precomputed"),
    )
    assert found.means.chunks is not None
    assert_close(found.means.sel(cluster=2), values[2:5].mean(axis=0))


def test_best_subset_equals_olsrr():
    table, expected = reference("subset_input.csv"), reference("subset.json")
    found = ev.best_subset(table.drop(columns="score"), table["score"])
    assert found.predictors == expected["best"]
    assert found.by_size["predictors"].str.join(" ").tolist() == [
        row["predictors"] for row in expected["by_size"]
    ]
    assert_close(
        found.by_size[["r2", "adjusted_r2", "aic"]],
        pd.DataFrame(expected["by_size"])[["rsquare", "adjr", "aic"]],
    )
    assert_close(found.coefficients["estimate"], list(expected["coef"].values()))
    assert_close(
        found.summary[["breusch_pagan", "breusch_pagan_p"]],
        list(expected["breusch_pagan"].values()),
    )


def test_tracking_prunes_copies_and_combinations():
    rng = np.random.default_rng(0)
    a, b, c, d, noise = rng.normal(size=(5, 200))
    table = pd.DataFrame(
        {
            "a": a,
            "like_a": a + noise / 3,
            "b": b,
            "c": c,
            "d": d,
            "sum": b + c + d + noise / 99,
            "flat": 1.0,
        }
    )
    found = ev.track_metrics(table, 2 * a + rng.normal(size=200) / 9)
    assert found.correlations.index[0] == "a"
    assert sorted(found.kept) == ["a", "b", "c", "d"]
    assert found.regression.coefficients.loc["a", "estimate"] == pytest.approx(2, abs=0.05)


def test_pareto_front_and_ranking():
    scores = pd.DataFrame(
        {"auc": [0.9, 0.8, 0.88, 0.85, np.nan], "mae": [0.4, 0.1, 0.15, 0.2, 0.0]}, list("abcde")
    )
    ranking = ev.select_models(scores)
    assert ranking.index[0] == "c"
    assert ranking["pareto"].to_dict() == {"a": True, "b": True, "c": True, "d": False}


def test_ground_truth_score_by_hand():
    y, p, regions = [1, 1, 0, 1, 0, 0], np.array([1, 0.6, 0.2, 0.5, 0, 0.3]), list("wwweee")
    west, east = 1 - (np.sqrt(0.16 / 2) + 0.2), 1 - (0.5 + np.sqrt(0.09 / 2))
    found = ev.ground_truth_score(
        y, 2 * p + 1, regions=regions, map_range=(1, 3), ratings={"w": 1, "plain": -0.25}
    )
    assert found == pytest.approx(west + east + 0.75)


def test_scoring_keeps_its_released_name():
    assert ev.scorer is ev.scoring
