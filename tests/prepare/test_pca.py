import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import assert_close, cell_table, nothing_computed, raster, reference

import xsdm
from xsdm.prepare import screening

EXPECTED = reference("screen.json")
TABLE = reference("screen_input.csv")
EIGHT = TABLE[EXPECTED["pca"]["columns"]]


def on_grid(table):
    return raster({name: column.to_numpy().reshape(10, 20) for name, column in table.items()})


def test_screening_equals_caret():
    expected = pd.DataFrame(EXPECTED["near_zero_var"]).set_index("column")
    assert_close(
        screening.near_zero_variance(TABLE),
        expected[["freqRatio", "percentUnique", "zeroVar", "nzv"]],
    )
    survivors, combos = (
        TABLE[EXPECTED["linear_combos"]["columns"]],
        EXPECTED["linear_combos"]["combos"],
    )
    assert screening.linear_combinations(survivors, centre=False) == {
        combo[0]: combo[1:] for combo in combos
    }
    assert screening.linear_combinations(survivors)["shifted"] == ["v8"]
    assert_close(screening.vif(EIGHT), list(EXPECTED["vif"].values()))


@pytest.mark.parametrize("case", EXPECTED["find_correlation"])
def test_correlation_rules(case):
    table, options = reference("screen_correlation_input.csv"), {"method": case["method"]}
    dropped = screening.correlated(
        table, case["cutoff"], rule="caret" if case["exact"] else "caret-fast", **options
    )
    assert set(dropped) == set(np.ravel(case["remove"]))
    left = table.drop(columns=screening.correlated(table, case["cutoff"], **options)).corr(
        **options
    )
    assert np.triu(left.abs(), 1).max() <= case["cutoff"]


def test_select_predictors(env):
    kept = env.sdm.select_predictors(max_correlation=0.8, max_vif=3)
    numeric = cell_table(env)[kept].drop(columns="soil").dropna()
    assert 2 <= numeric.shape[1] < 5
    assert np.diag(np.linalg.inv(numeric.corr())).max() <= 3


@pytest.mark.parametrize("chunks", [3, -1])
def test_pca_equals_prcomp(chunks):
    expected, dataset = EXPECTED["pca"], on_grid(EIGHT).chunk(chunks)
    assert dataset.sdm.pca().n_components_ == expected["kaiser_guttman"]
    pca = dataset.sdm.pca(n_components=8)
    signs = np.sign((pca.loadings_ * np.array(expected["rotation"])).sum()).to_numpy()
    scores = reference("screen_pca_scores.csv") * signs
    assert_close(pca.eigenvalues_, expected["eigenvalues"])
    assert_close(pca.loadings_, np.array(expected["rotation"]) * signs)
    assert_close(pca.transform(EIGHT), scores)
    assert_close(cell_table(dataset.sdm.transform(pca)), scores, 1e-6)
    assert (pca.loadings_.max() > -pca.loadings_.min()).all()
    assert_close(xsdm.PCA(n_components=8).fit(EIGHT).loadings_, pca.loadings_)


def test_pca_screens_first():
    flagged = {row["column"] for row in EXPECTED["near_zero_var"] if row["nzv"]} - {"gappy"}
    assert set(on_grid(TABLE.drop(columns="gappy")).chunk(4).sdm.pca().dropped_) == flagged | {
        "diff",
        "twice",
        "shifted",
    }


def test_pca_is_stable_far_from_the_origin():
    assert_close(
        on_grid(EIGHT + 1e9).chunk(3).sdm.pca().eigenvalues_, EXPECTED["pca"]["eigenvalues"], 1e-6
    )


def test_pca_within_a_mask_projects_anywhere(env):
    mask = env["elevation"] > 400
    pca, inside = (
        env.chunk(30).sdm.pca(mask=mask),
        cell_table(env.where(mask)).drop(columns="soil").dropna(),
    )
    assert_close(pca.eigenvalues_, np.linalg.eigvalsh(inside.astype(float).corr())[::-1])
    with nothing_computed():
        axes = env[list(env)[::-1]].chunk(30).sdm.transform(pca)
    assert list(axes) == [*pca.loadings_.columns, "soil"]
    assert axes["soil"].attrs["categorical"] == 1
    assert axes.rio.crs == env.rio.crs
    xr.testing.assert_equal(axes["pc1"].notnull(), env["soil"].notnull())
    assert_close(axes["pc1"].where(mask).var(ddof=1), pca.eigenvalues_[0], 1e-5)
