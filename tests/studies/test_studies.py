import numpy as np
import pandas as pd
import pytest
from helpers import assert_close, coordinates, nothing_computed, quick
from sklearn.dummy import DummyClassifier

import xsdm
from xsdm.evaluation import auc
from xsdm.studies import compare_backgrounds, compare_models

FAST = xsdm.models.BRT(learning_rate=0.05, max_trees=100)


@pytest.fixture(scope="module")
def records(env):
    """The paper's numbers: 320 records, of which 73 and 24 are of the species to model."""
    found, _ = xsdm.datasets.virtual_community(env, 3, 223)
    found = pd.concat(
        [own[:n] for (_, own), n in zip(found.groupby("species"), (72, 24, 223), strict=True)]
    )
    return pd.concat([found, found[:1]])


@pytest.fixture(scope="module")
def backgrounds(env, records):
    return compare_backgrounds(
        env, records, by="species", species=["species 1", "species 2"], model=FAST, random_state=0
    )


def test_the_schemes_count_as_the_paper_does(env, records, backgrounds):
    assert backgrounds.tables[1].to_numpy().tolist() == [[73, 247, 247, 73], [24, 296, 296, 24]]
    random, own = (
        backgrounds.backgrounds["species 1", "RDM"],
        records[records["species"] == "species 1"],
    )
    assert random["replicate"].value_counts().tolist() == [73] * 4
    assert not set(map(tuple, coordinates(random))) & set(map(tuple, coordinates(own)))
    by_cell = compare_backgrounds(
        env, records, by="species", species="species 1", model=FAST, per="cell"
    )
    assert by_cell.counts.iloc[0].tolist()[:2] == [
        72,
        len(records.drop_duplicates("geometry")) - 72,
    ]


def test_the_calibration_gain_of_weighting_is_only_the_divisor(backgrounds):
    table = backgrounds.performance.loc["species 2"]
    assert_close(table["deviance_per_row"] / table["deviance"], [1, 2 * 24 / 320, 1], 0.01)
    assert table.loc["RDM", "auc"] > 0.7


def test_the_tables_agree_with_the_maps_and_models(env, backgrounds):
    with nothing_computed():
        maps = backgrounds.maps
    assert maps.dims == ("species", "scheme", "y", "x")
    assert_close(
        maps.sel(species="species 2", scheme="RDM"),
        backgrounds.replicate_maps("species 2").mean("replicate"),
        1e-6,
    )
    assert [len(table) for table in backgrounds.tables.values()] == [2, 6, 6, 30, 18, 18]
    expected = env.sdm.predict(backgrounds.models["species 1", "WTGB"]).sdm.area()
    assert_close(backgrounds.areas.loc["species 1"].loc["WTGB", "hectares"], expected["hectares"])
    assert_close(
        backgrounds.thresholds["max_tss"].xs("UTGB", level="scheme"),
        backgrounds.tss_curves.xs("UTGB", axis=1, level="scheme").max(),
    )
    assert [len(backgrounds.sample("species 1", s, "auc")) for s in ("UTGB", "WTGB", "RDM")] == [
        10,
        10,
        4,
    ]
    assert backgrounds.tests()["p"].between(0, 1).sum() == 12
    assert backgrounds.autocorrelation(cell_km=40).loc["species 1", "p"] < 0.05
    options = {"cell_km": 40, "neighbours": "rook", "style": "B", "assumption": "normality"}
    expected = xsdm.evaluation.record_autocorrelation(backgrounds.records, within=env, **options)
    assert_close(backgrounds.autocorrelation(**options).loc["all"], expected)


def test_the_figures_of_the_background_study(backgrounds):
    plot = backgrounds.plot
    assert (
        [ax.get_title() for ax in plot.boxes()]
        == [ax.get_title() for ax in plot.tss()]
        == backgrounds.species
    )
    assert (plot.maps().shape, plot.responses("species 1").shape) == ((2, 3), (3, 3))
    assert plot.interaction("species 2").name == "3d"


@pytest.fixture(scope="module")
def survey(species):
    sites = species.survey(500, random_state=1)
    return sites.assign(side=np.where(sites.geometry.y > 46, "north", "south"))


@pytest.fixture(scope="module")
def algorithms(env, presences, survey):
    local = presences[presences.geometry.y > 47]
    sources = {"national": presences, "local": local, "lost": presences[:1]}
    chosen = {
        "bioclim": "bioclim",
        "glm": "glm",
        "maxent": "maxent",
        "rf": quick("rf"),
        "flat": DummyClassifier(),
    }
    masks = {"local": env.sdm.background_mask(local, buffer_km=50)}
    with pytest.warns(xsdm.SDMWarning, match="No model for|notes"):
        return compare_models(
            env, sources, models=chosen, truth=survey, masks=masks, regions="side", random_state=0
        )


def test_failed_fits_are_recorded_and_the_rest_scored(algorithms, survey):
    assert (len(algorithms.scores), len(algorithms.failures)) == (8, 7)
    assert "learned nothing" in algorithms.failures["local", "flat"]
    assert algorithms.maps.chunks is not None
    assert algorithms.maps.sel(source="lost").count() == 0
    mapped = algorithms.maps.sel(source="local", model="maxent")
    predicted, scores = (
        mapped.sdm.sample(survey)["suitability"],
        algorithms.scores.loc[("local", "maxent")],
    )
    assert_close(scores["auc"], auc(survey["observed"], predicted))
    options = {"regions": survey["side"], "map_range": (float(mapped.min()), float(mapped.max()))}
    assert_close(
        scores["ground_truth"],
        xsdm.evaluation.ground_truth_score(survey["observed"], predicted, **options),
    )
    rated = algorithms.rated({("local", "maxent"): {"north": 1, "plain": -0.5}})
    assert_close(
        rated.scores.loc[("local", "maxent"), "ground_truth"], scores["ground_truth"] + 0.5
    )
    assert algorithms.models["local", "glm"].training.places.y.min() > 46.4


def test_selection_clusters_and_figures(algorithms):
    assert algorithms.ranking().index[0][0] == "national"
    assert algorithms.track_metrics().regression.summary["r2"] > 0.5
    assert (len(algorithms.clusters.labels), algorithms.sources.loc["national", "cells"]) == (
        8,
        120,
    )
    plot = algorithms.plot
    for ax in plot.extents(), plot.coverage(), plot.scores("mae"), plot.pareto():
        assert "national" in [text.get_text() for text in ax.get_legend().get_texts()]
    assert len(plot.dendrogram().get_yticklabels()) == 8
    assert (len(plot.cluster_means()), len(plot.maps("local"))) == (
        algorithms.clusters.labels.max(),
        5,
    )
