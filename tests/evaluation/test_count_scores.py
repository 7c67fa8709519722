import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn import metrics

from xsdm.evaluation.counts import evaluate_counts

RNG = np.random.default_rng(0)
RATE, EFFORT, WEIGHT = RNG.lognormal(size=(3, 400))
COUNT = RNG.poisson(RATE * EFFORT)


def test_the_scores_equal_those_of_scikit_learn_and_scipy():
    found = evaluate_counts(COUNT, RATE, effort=EFFORT, sample_weight=WEIGHT)
    expected = RATE * EFFORT
    assert found.to_dict() == pytest.approx(
        {
            "deviance_explained": metrics.d2_tweedie_score(
                COUNT / EFFORT, RATE, sample_weight=WEIGHT * EFFORT, power=1
            ),
            "spearman": spearmanr(COUNT / EFFORT, RATE).statistic,
            "mae": metrics.mean_absolute_error(COUNT, expected, sample_weight=WEIGHT),
            "rmse": metrics.root_mean_squared_error(COUNT, expected, sample_weight=WEIGHT),
            "bias": np.average(COUNT - expected, weights=WEIGHT),
            "deviance": metrics.mean_poisson_deviance(COUNT, expected, sample_weight=WEIGHT),
        }
    )


def test_knowing_the_effort_earns_nothing():
    count = np.random.default_rng(1).poisson(20 * EFFORT)
    found = evaluate_counts(count, 20 + 1e-6 * RATE, effort=EFFORT)
    assert -0.01 < found["deviance_explained"] <= 1e-6
    assert abs(found["spearman"]) < 0.15


def test_the_unit_of_effort_changes_no_score():
    in_seconds = evaluate_counts(COUNT, RATE / 3600, effort=EFFORT * 3600)
    np.testing.assert_allclose(in_seconds, evaluate_counts(COUNT, RATE, effort=EFFORT))


def test_a_prediction_of_zero_is_bad_but_finite_and_empty_sites_have_nothing_to_explain():
    assert -np.inf < evaluate_counts([1, 0, 3], [0, 0, 3])["deviance_explained"] < -1
    empty = evaluate_counts([0, 0], [0.5, 1.5])
    assert empty[["deviance_explained", "spearman"]].isna().all()
    assert empty["mae"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observed": [1, -1]}, "observed must not be negative"),
        ({"observed": [1, np.nan]}, "observed must not be"),
        ({"predicted": [1, -1]}, "predicted must not be negative"),
        ({"predicted": [1, np.nan]}, "1 predictions are missing"),
        ({"effort": [1, 0]}, "effort must be above 0"),
        ({"effort": [1, 2, 3]}, "one length"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        evaluate_counts(**{"observed": [1, 2], "predicted": [1, 2]} | change)
