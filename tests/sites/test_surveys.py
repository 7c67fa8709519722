"""Surveys as they reach `fit`: counts, many species, and beside records."""

import numpy as np
import pandas as pd
import pytest
from helpers import raster
from scipy.special import expit
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import PredefinedSplit

import xsdm
from xsdm.fitting import community_plan
from xsdm.fitting.splits import make_folds
from xsdm.sites.table import Source

pytestmark = pytest.mark.filterwarnings("ignore::xsdm.SDMWarning")
SPECIES = ["ash", "elm", "fir", "oak"]


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(240, 2)), columns=["heat", "rain"])
    table[["lon", "lat"]] = rng.uniform(0, 5, (240, 2))
    for name, level in zip(SPECIES, [0, -0.5, -1, 0.5], strict=True):
        table[name] = (rng.random(240) < expit(level + 2 * table["heat"])).astype(int)
    return table


@pytest.fixture(scope="module")
def counted(wide):
    rng = np.random.default_rng(1)
    hours = rng.uniform(1, 4, len(wide))
    seen = rng.poisson(hours * np.exp(wide["heat"]))
    return wide.drop(columns=SPECIES).assign(hours=hours, seen=seen)


def as_long(wide):
    return wide.melt(["heat", "rain", "lon", "lat"], var_name="species", value_name="seen")


def fit_counts(table, **options):
    return xsdm.fit(
        table, "glm", response="seen", family="poisson", effort="hours", random_state=0, **options
    )


def test_wide_and_long_tables_give_the_same_models(wide):
    by_column = xsdm.fit_species(wide, response=np.array(SPECIES), cv=None, random_state=0)
    by_row = xsdm.fit_species(as_long(wide), by="species", response="seen", cv=None, random_state=0)
    for name in SPECIES:
        assert by_column[name].predictors == ["heat", "rain"]
        assert by_column[name].counts["presences"] == wide[name].sum()
        np.testing.assert_array_equal(by_column[name].predict(wide), by_row[name].predict(wide))


def test_no_species_trains_on_a_site_where_another_is_scored(wide, monkeypatch):
    trained_on = []
    train = community_plan.train_community

    def watched(sites, responses, seed):
        trained_on.append(set(sites.X[:, 0]))
        return train(sites, responses, seed)

    monkeypatch.setattr(community_plan, "train_community", watched)
    shuffled = as_long(wide).sample(frac=0.9, random_state=0)
    models = xsdm.fit_species(shuffled, by="species", response="seen", cv=3, random_state=0)
    for fold in range(3):
        scored = set()
        for model in models.values():
            rows = model.held_out["row"][model.held_out["fold"] == fold]
            scored |= set(model.training.X[rows, 0])
        assert sum(seen.isdisjoint(scored) for seen in trained_on) == 1
    assert all(len(model.held_out) == len(model.training) for model in models.values())


@pytest.mark.parametrize("is_long", [False, True])
def test_a_species_that_cannot_be_fitted_is_named_and_the_rest_finish(wide, is_long):
    table = wide.assign(never=0, always=1, garbled=wide["ash"].astype(object))
    table.loc[3, "garbled"] = "2?"
    table.loc[:9, "elm"] = np.nan
    names = [*SPECIES, "never", "always", "garbled"]
    how = {"by": "species", "response": "seen"} if is_long else {"response": names}
    models = xsdm.fit_species(as_long(table) if is_long else table, **how, cv=None)
    assert sorted(models) == SPECIES
    assert "not seen" in models.failures["never"]
    assert "some absences" in models.failures["always"]
    assert "'2?'" in models.failures["garbled"]
    assert models["elm"].counts["rows without a response"] == 10
    assert len(models["elm"].training) == 230


def test_blank_cells_in_place_of_zeros_are_not_guessed_at(wide):
    table = wide.assign(oak=wide["oak"].where(wide["oak"] > 0))
    models = xsdm.fit_species(table, "glm", response=SPECIES, cv=None)
    assert "marks no site as absent" in models.failures["oak"]


def test_a_species_that_is_not_listed_does_not_become_a_predictor(wide):
    with pytest.raises(ValueError, match="'fir', 'oak' could be of a species"):
        xsdm.fit_species(wide, response=["ash", "elm"])


def test_choosing_a_species_keeps_the_strength_of_the_others(wide):
    options = {"response": SPECIES, "cv": None, "random_state": 0}
    only = xsdm.fit_species(wide, species=["fir"], **options)
    assert list(only) == ["fir"]
    expected = xsdm.fit_species(wide, **options)["fir"].predict(wide)
    np.testing.assert_array_equal(only["fir"].predict(wide), expected)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("seen", -1, "negative -1"),
        ("seen", 2.5, "fractional 2.5"),
        ("seen", "X", "holds 'X'"),
        ("hours", 0, "above zero"),
        ("hours", None, "have no effort"),
    ],
)
def test_bad_counts_and_effort_are_refused(counted, column, value, message):
    table = counted.astype({column: object})
    table.loc[5, column] = value
    with pytest.raises(ValueError, match=message):
        fit_counts(table)


def test_a_model_of_counts_has_their_scores_and_no_threshold(counted, tmp_path):
    model = fit_counts(counted)
    assert model.predictors == ["heat", "rain"]
    fold = model.held_out.query("fold == 0")
    error = (fold["observed"] - fold["predicted"] * fold["effort"]).abs().mean()
    assert model.fold_scores["mae"][0] == pytest.approx(error)
    rate = counted["seen"].sum() / counted["hours"].sum()
    left, null = (
        mean_poisson_deviance(fold["observed"], each * fold["effort"])
        for each in (fold["predicted"], rate)
    )
    assert model.fold_scores["deviance_explained"][0] == pytest.approx(1 - left / null)
    assert "Deviance explained" in repr(model)
    model.save(tmp_path / "counts.xsdm")
    loaded = xsdm.load(tmp_path / "counts.xsdm")
    pd.testing.assert_series_equal(loaded.scores, model.scores)
    np.testing.assert_array_equal(loaded.predict(counted), model.predict(counted))
    for ask in (
        lambda: loaded.threshold,
        lambda: model.with_threshold(0.5),
        lambda: fit_counts(counted, threshold="p10"),
    ):
        with pytest.raises(ValueError, match="no threshold"):
            ask()


def test_counts_need_no_zeros(counted):
    model = fit_counts(counted.query("seen > 0"))
    assert len(model.fold_scores) == 5
    assert model.scores["spearman"] > 0.5


def test_one_species_with_bad_counts_does_not_stop_the_others(counted):
    table = counted.assign(more=counted["seen"] * 2, halves=counted["seen"] / 2)
    models = xsdm.fit_species(
        table, "glm", response=["seen", "more", "halves"], family="poisson", effort="hours", cv=None
    )
    assert "fractional" in models.failures["halves"]
    ratio = models["more"].predict(table) / models["seen"].predict(table)
    np.testing.assert_allclose(ratio, 2, rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"response": "ash", "effort": "lat"}, "Effort belongs to counts"),
        ({"family": "poisson"}, "name of the column"),
        ({"family": "gamma", "response": "ash"}, "Unknown family"),
        ({"response": "ash", "bias": ["rain"]}, "a survey already says"),
        ({"response": "ash", "bias": ["heat"]}, "both a predictor"),
        ({"response": SPECIES}, "fit_species"),
    ],
)
def test_options_that_would_be_ignored_are_refused(wide, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        xsdm.fit(wide, "glm", predictors=["heat"], **options)


@pytest.fixture(scope="module")
def survey(species):
    return species.survey(300, random_state=3)


@pytest.fixture(scope="module")
def integrated(env, presences, background, survey):
    return env.sdm.fit(
        presences, "glm", background=background, survey=survey, response="observed", random_state=0
    )


def test_an_integrated_model_is_scored_on_the_survey_alone(integrated, survey):
    sites = integrated.training
    assert integrated.counts["survey presences"] == survey["observed"].sum()
    assert sorted(integrated.held_out["row"]) == list(np.flatnonzero(sites.source == Source.SURVEY))


def test_records_are_held_out_with_the_survey_site_at_their_place(integrated):
    survey = integrated.training[integrated.training.source == Source.SURVEY]
    sites = xsdm.Sites.joined([survey, survey.assign(source=Source.RECORD, response=1)])
    for learn, test in make_folds("spatial", sites, 0).splits:
        assert not np.isin(test + len(survey), learn).any()
        assert len(learn) == 2 * (len(survey) - len(test))


def test_a_survey_can_have_predefined_folds(env, presences, background, survey):
    labels = np.arange(len(survey)) % 3
    model = env.sdm.fit(
        presences,
        "glm",
        background=background,
        survey=survey,
        response="observed",
        cv=PredefinedSplit(labels),
    )
    records = model.training.record[model.held_out["row"]] - len(presences) - len(background)
    np.testing.assert_array_equal(model.held_out["fold"], labels[records])


@pytest.mark.parametrize("kept", [0, 1])
def test_a_survey_of_one_class_is_refused(env, presences, background, survey, kept):
    with pytest.raises(ValueError, match=r"two absences|no site as absent"):
        env.sdm.fit(
            presences,
            background=background,
            survey=survey[survey["observed"] == kept],
            response="observed",
        )


def test_each_species_of_the_records_takes_its_own_survey(env, presences, background, survey):
    records = pd.concat([presences.assign(species="a"), presences[:60].assign(species="b")])
    wide = survey.assign(a=survey["observed"], b=survey["observed"].where(survey.index < 200))
    wide = wide[["a", "b", "geometry"]]
    long = wide.melt("geometry", var_name="species", value_name="seen").set_geometry("geometry")
    options = {"by": "species", "background": background, "cv": None, "random_state": 0}
    by_column = env.sdm.fit_species(records, "glm", survey=wide, response=["a", "b"], **options)
    by_row = env.sdm.fit_species(records, "glm", survey=long, response="seen", **options)
    for name, size in {"a": 300, "b": 200}.items():
        assert (by_row[name].training.source == Source.SURVEY).sum() == size
        assert by_row[name].scorer.digest == by_column[name].scorer.digest


def test_layers_of_bias_are_not_predictors_of_the_model(env, presences, background):
    name, *others = env.data_vars
    model = env.sdm.fit(presences, "glm", background=background, bias=[name], cv=None)
    assert model.predictors == others
    expected = env.sdm.sample(background)[name]
    np.testing.assert_allclose(model.training.bias[~model.training.y, 0], expected)


def test_the_potential_of_a_spatial_model_is_the_plain_model(env, presences, background, tmp_path):
    options = {"background": background, "random_state": 0}
    plain = env.sdm.fit(presences, "glm", **options)
    env.sdm.fit(presences, "glm", spatial=True, **options).save(tmp_path / "placed.xsdm")
    spatial = xsdm.load(tmp_path / "placed.xsdm")
    table = env.sdm.sample(background)
    np.testing.assert_array_equal(spatial.potential.predict(table), plain.predict(table))
    pd.testing.assert_series_equal(spatial.potential.scores, plain.scores)
    assert not np.allclose(spatial.predict(table), plain.predict(table))


def test_a_signed_predictor_beyond_its_range_is_not_taken_for_other_units(wide):
    model = xsdm.fit(wide.assign(heat=wide["heat"] - 3.2), "glm", response="ash", cv=None)
    assert model.training.X[:, 0].max() < 0.5
    assert np.isfinite(model.predict(wide.assign(heat=wide["heat"] * 2 + 5))).all()


def test_classes_of_abundance_cover_the_whole_map(counted):
    layers = raster({"heat": np.linspace(-2, 2, 12).reshape(3, 4), "rain": np.zeros((3, 4))})
    abundance = layers.sdm.predict(fit_counts(counted, cv=None))
    with pytest.raises(ValueError, match="edges of its classes"):
        abundance.sdm.area()
    assert abundance.sdm.area(bins=[0, 1, np.inf])["percent"].sum() == pytest.approx(100)


def test_a_survey_of_another_species_is_refused(env, presences, background, survey):
    with pytest.raises(ValueError, match="names 2 species"):
        env.sdm.fit(
            presences.assign(species="Ulmus glabra"),
            background=background,
            survey=survey.assign(species="Taxus baccata"),
            response="observed",
        )
