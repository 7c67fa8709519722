"""Which rows are presences, where the study area lies, and what each site carries."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pyproj
import pytest
from helpers import PREDICTORS, assert_close, coordinates, points, quick
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, LeaveOneGroupOut, PredefinedSplit

import xsdm
from xsdm import models
from xsdm.evaluation import SpatialBlocks, find_threshold
from xsdm.fitting.training import Algorithm


@pytest.fixture(scope="module")
def survey(species):
    return species.survey(900, random_state=1)


@pytest.fixture(scope="module")
def tables(train):
    return train.loc[train["y"] == 1, PREDICTORS], train.loc[train["y"] == 0, PREDICTORS]


CODINGS = {
    "pr_ab": {1: 1, 0: 0},
    "pb": {1: 1.0, 0: 0.0},
    "sp": {1: True, 0: False},
    "species_occ": {1: "1", 0: "0"},
    "Response": {1: "yes", 0: "No"},
    "vu": {1: "oui", 0: "non"},
    "GuloGulo": {1: "P", 0: "A"},
    "class": {1: "presence", 0: "pseudoabs"},
    "ticked": {1: "x", 0: None},
    "resp": {1: 1, 0: np.nan},
    "taxon": {1: "Bradypus variegatus", 0: "background"},
}


@pytest.mark.parametrize("name", CODINGS)
def test_a_column_that_could_be_a_response_is_refused_until_explained(env, survey, name):
    seen = survey["observed"]
    table = survey.drop(columns="observed").assign(**{name: seen.map(CODINGS[name])})
    sampled = env.sdm.sample(table)
    for action in (
        lambda: env.sdm.fit(table, "glm"),
        lambda: env.sdm.fit_species(table.assign(who="a"), "glm", by="who"),
        lambda: xsdm.fit(sampled, "bioclim", predictors=list(env)),
        lambda: xsdm.fit_species(
            sampled.assign(who="a"), "bioclim", by="who", predictors=list(env)
        ),
    ):
        with pytest.raises(ValueError, match=f"'{name}'.*response='{name}'.*response=False"):
            action()
    model = env.sdm.fit(table, "glm", response=name, cv=None)
    zeros = "background" if name in ("class", "resp", "taxon", "ticked") else "absences"
    assert (model.counts["presences"], model.counts[zeros]) == (seen.sum(), (1 - seen).sum())
    everything = env.sdm.fit(table, "glm", response=False, one_species=True, cv=None)
    assert everything.counts["presences"] == len(table)


@pytest.mark.parametrize(
    "values", [["presence", "control"], ["present", "absent", "unsure"], [1, 0, -9999]]
)
def test_a_response_among_other_values_is_refused_too(env, presences, values):
    with pytest.raises(ValueError, match="'kind' could say which rows"):
        env.sdm.fit(presences.assign(kind=np.resize(values, len(presences))), "glm")


def test_zeros_that_are_not_what_they_are_passed_as(env, presences, survey):
    with pytest.raises(ValueError, match="of the absences are marked present"):
        env.sdm.fit(presences, "glm", absences=survey)
    with pytest.raises(TypeError, match=r"not 500.*sample_background\(n\)"):
        env.sdm.fit(presences, "glm", background=500)


def test_flags_that_are_known_or_constant_are_no_response(env, presences):
    flag = np.arange(len(presences)) % 2
    flagged = presences.assign(
        hasGeospatialIssues=flag == 1, snapped=flag == 1, pr_ab=1, sex=np.array(["M", "F"])[flag]
    )
    assert (
        env.sdm.fit(flagged.assign(soil=flag, tags=[["a"]] * 120), "glm", cv=None).counts[
            "presences"
        ]
        == 120
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda s: s.assign(observed=s["observed"] * 3), {}, "must hold 1 and 0.*'3'"),
        (lambda s: s[s["observed"] == 1], {}, "no zeros.*keep_absent=True"),
        (lambda s: s[s["observed"] == 0], {}, "needs two presences"),
        (lambda s: s, {"background": "random"}, "supplies the zeros"),
        (lambda s: s.assign(w=-1.0), {"weights": "w"}, "from 0 up.*'-1.0'"),
        (lambda s: s.assign(w=s["observed"].where(s.index > 0)), {"weights": "w"}, "no weight"),
        (lambda s: s, {"groups": "site"}, "Unknown column 'site'"),
        (lambda s: s, {"cv": GroupKFold(3)}, "needs groups"),
        (
            lambda s: s.assign(g=s.index % 4),
            {"groups": "g", "cv": SpatialBlocks()},
            "split the groups",
        ),
        (lambda s: s, {"threshold": "p11"}, "Did you mean 'p10'"),
        (lambda s: s, {"threshold": 7}, "from 0 to 1"),
    ],
)
def test_mistakes_in_a_survey(env, survey, change, options, message):
    with pytest.raises(ValueError, match=message):
        env.sdm.fit(change(survey), "glm", response="observed", **options)


def test_rows_without_a_response_are_counted(env, survey):
    gappy = survey.assign(observed=survey["observed"].mask(survey.index < 7))
    model = env.sdm.fit(gappy, "glm", response="observed", cv=None)
    assert model.counts["rows without a response"] == 7
    assert model.left_out.to_dict() == dict.fromkeys(range(7), "without a response")


def test_the_four_calls_share_their_options_and_defaults(env):
    calls = xsdm.fit, env.sdm.fit, xsdm.fit_species, env.sdm.fit_species
    found = [inspect.signature(call).parameters for call in calls]
    assert (found[0], found[2]) == (found[1], found[3])
    shared = set(found[0]) - {"presences", "one_species"}
    assert {"response", "weights", "groups", "threshold", "thin", "mask"} < shared
    assert all(found[0][name] == found[2][name] for name in shared)


@pytest.mark.parametrize("cells", [1, 5, 14])
@pytest.mark.parametrize("name", ["ensemble", "glm"])
def test_a_surveys_prevalence_holds_at_any_cell_size(env, cells, name):
    common = xsdm.datasets.virtual_species(env, {"temperature": (12, 2.5)})
    survey = common.survey(800, random_state=0)
    coarse = env.drop_vars("soil").coarsen(x=cells, y=cells, boundary="trim").mean()
    seen = survey["observed"] == 1
    for model in (
        coarse.sdm.fit(survey, name, response="observed", cv=None, random_state=0),
        coarse.sdm.fit(survey[seen], name, absences=survey[~seen], cv=None, random_state=0),
    ):
        assert len(model.training) > 700
        predicted = model.predict(model.training.table)
        assert predicted.mean() == pytest.approx(model.training.y.mean(), abs=0.02)
        assert predicted.mean() == pytest.approx(seen.mean(), abs=0.02)


def test_a_survey_of_many_species_in_long_form(env):
    _, truth = xsdm.datasets.virtual_community(env, 2)
    long = pd.concat(
        one.survey(300, random_state=0).assign(who=name) for name, one in truth.items()
    )
    fitted = env.sdm.fit_species(long, "glm", by="who", response="observed", cv=None)
    for name, own in long.groupby("who"):
        alone = env.sdm.fit(own, "glm", response="observed", cv=None)
        assert fitted[name].scorer.digest == alone.scorer.digest


@pytest.mark.parametrize("scale", [1, 1e-6])
def test_weights_equal_an_independent_weighted_fit(train, query, scale):
    numeric = ["x1", "x2", "x3"]
    weights = np.random.default_rng(0).integers(0, 4, len(train))
    table = train[[*numeric, "y"]].assign(w=scale * weights)
    model = xsdm.fit(table, models.GLM(terms="linear"), response="y", weights="w", cv=3)
    repeated = table.loc[table.index.repeat(weights)]
    other = LogisticRegression(tol=1e-12, max_iter=9999).fit(
        repeated[numeric], repeated["y"], sample_weight=np.full(len(repeated), 1e7)
    )
    assert_close(model.predict(query), other.predict_proba(query[numeric])[:, 1], 1e-5)
    assert model.predictors == numeric
    assert len(model.left_out) == (weights == 0).sum()


def test_weighted_presences_pull_every_kind_of_background(env):
    records, _ = xsdm.datasets.virtual_community(env, 4, 60)
    height = env.sdm.sample(records)["elevation"]
    is_high = height > height.groupby(records["species"]).transform("median")
    for background in "random", "target-group":
        options = {"by": "species", "species": ["species 1"], "background": background, "cv": None}
        means = []
        for weights in np.where(is_high, 9, 1), np.where(is_high, 1, 9):
            own = np.where(records["species"] == "species 1", weights, 1)
            fitted = env.sdm.fit_species(
                records.assign(w=own), weights="w", random_state=0, **options
            )
            means.append(env["elevation"].weighted(env.sdm.predict(fitted).fillna(0)).mean())
        assert means[0] > means[1]


@pytest.mark.parametrize("cv", [GroupKFold(3), LeaveOneGroupOut(), 3, "spatial"])
def test_groups_stay_together_after_rows_are_dropped(env, presences, cv):
    records = pd.concat([points([99, 10.1], [0, 46]), presences], ignore_index=True)
    records["site"] = np.array(list("abcd"))[(records.geometry.y * 3).astype(int) % 4]
    model = env.sdm.fit(records, "glm", groups="site", cv=cv, random_state=0)
    rows = model.held_out.join(model.training.details, on="row")
    found = rows[rows["observed"] == 1]
    assert found["record"].min() == 2
    assert found.groupby(records["site"].to_numpy()[found["record"]])["fold"].nunique().max() == 1
    assert rows.groupby("fold")["observed"].nunique().min() == 2


def test_predefined_folds_follow_the_rows_as_given(env, survey, presences):
    sites = pd.concat([points([99], [0], observed=[1]), survey], ignore_index=True)
    labels = np.arange(len(sites)) % 4 - 1
    model = env.sdm.fit(sites, "glm", response="observed", cv=PredefinedSplit(labels))
    rows = model.held_out.join(model.training.details, on="row")
    assert rows["fold"].tolist() == labels[rows["record"]].tolist()
    assert len(rows) == (labels[1:] >= 0).sum()
    drawn = env.sdm.fit(presences, "glm", cv=PredefinedSplit(np.arange(120) % 3))
    assert drawn.fold_scores[["tp", "fn"]].sum(axis=1).tolist() == [40] * 3


@pytest.mark.parametrize("rule", ["max_tss", "p10", "min_presence", "max_kappa", 0.3])
def test_one_threshold_cuts_scores_maps_and_the_file(
    env, model, presences, background, rule, tmp_path
):
    held = model.held_out
    expected = rule if rule == 0.3 else find_threshold(held["observed"], held["predicted"], rule)
    before = model.threshold
    model.save(tmp_path / "a.xsdm")
    model.with_threshold(rule).save(tmp_path / "b.xsdm")
    for cut in (
        model.with_threshold(rule),
        xsdm.load(tmp_path / "a.xsdm").with_threshold(rule),
        xsdm.load(tmp_path / "b.xsdm"),
        env.sdm.fit(presences, quick("brt"), background=background, threshold=rule, random_state=0),
    ):
        assert cut.threshold == cut.scores["threshold"] == pytest.approx(expected, abs=1e-7)
        found = (held["predicted"] >= cut.threshold)[held["observed"] == 1]
        assert_close(cut.fold_scores["sensitivity"], found.groupby(held["fold"]).mean())
        assert env.sdm.predict(cut).attrs["xsdm_threshold"] == cut.threshold
    assert model.threshold == before


def test_thresholds_without_folds(env, presences):
    assert (
        not env.sdm.fit(presences, "glm", threshold=0.4, cv=None).with_threshold(0.2).is_validated
    )
    table = env.sdm.sample(presences)[["temperature", "rainfall"]]
    envelope = xsdm.fit(table, "bioclim")
    assert envelope.with_threshold("min_presence").threshold == envelope.predict(table).min()
    assert_close(envelope.threshold, np.quantile(envelope.predict(table), 0.1), 1e-6)
    with pytest.raises(ValueError, match="needs background"):
        _ = envelope.with_threshold("max_kappa").threshold


@pytest.fixture(scope="module")
def continent():
    return xsdm.datasets.virtual_landscape((200, 250), bounds=(150, -20, 200, 20), sea=0).compute()


def km_to_nearest(places, records):
    geod = pyproj.Geod(ellps="WGS84")
    distances = [
        geod.inv(places.x, places.y, np.full(len(places), x), np.full(len(places), y))[2]
        for x, y in coordinates(records)
    ]
    return np.min(distances, axis=0) / 1000


def patches(env, longitudes, count):
    region = env.sdm.background_mask(points(longitudes, [0] * len(longitudes)), buffer_km=300)
    return env.sdm.sample_background(count, mask=region, random_state=0)


@pytest.mark.parametrize("longitudes", [[180], [157, 175, 193]])
def test_background_keeps_near_a_regional_species(continent, longitudes, tmp_path):
    records = patches(continent, longitudes, 90)
    model = continent.sdm.fit(records, "glm", cv=2, random_state=0)
    radius = model.study_area.radius_km
    assert 100 < radius < 600
    assert f"{radius:g} km of the records" in repr(model)
    distances = km_to_nearest(model.training.places[~model.training.y], records)
    assert 0.8 * radius < distances.max() < 1.25 * radius
    area = model.study_area.on(continent)
    assert min(area.sum(), 10_000) == model.counts["background"]
    assert continent.sdm.predict(model).count() == area.size
    model.save(tmp_path / "m.xsdm")
    assert_close(xsdm.load(tmp_path / "m.xsdm").study_area.on(continent.chunk(70)), area)
    other = continent.sortby("y").chunk(64).sdm.fit(records, "glm", cv=None, random_state=0)
    assert_close(other.training.X, model.training.X)
    whole = continent.sdm.fit(records, "glm", mask="all", cv=None, random_state=0)
    assert (whole.counts["background"], str(whole.study_area)) == (10_000, "the whole grid")


def test_records_that_span_the_grid_get_all_of_it(continent):
    records = continent.sdm.sample_background(60, random_state=5)
    default, whole = (
        continent.sdm.fit(records, "glm", mask=mask, cv=None, random_state=0)
        for mask in (None, "all")
    )
    assert (default.scorer.digest, default.study_area.on(continent)) == (whole.scorer.digest, None)


def test_each_species_has_its_own_area_from_one_read(continent):
    reads = []
    lazy = continent.chunk(125)
    lazy["rainfall"].data = lazy["rainfall"].data.map_blocks(
        lambda block: reads.append(1) or block, meta=np.empty((0, 0), "f4")
    )
    records = pd.concat(patches(continent, [x], 40).assign(who=x) for x in (160, 190))
    fitted = lazy.sdm.fit_species(records, "glm", by="who", cv=None, random_state=0)
    assert len(reads) == 4
    for x, model in fitted.items():
        assert np.abs(model.training.places.x - x).max() < 8


def test_sites_outside_the_mask_are_left_out_and_counted(env, presences, background):
    north = (env["soil"] * 0 + env.y) > 47
    outside = [int((each.geometry.y < 47).sum()) for each in (presences, background)]
    assert min(outside) > 0
    drawn = env.sdm.fit(presences, "glm", mask=north, cv=None)
    tables = env.sdm.sample(presences), env.sdm.sample(background)
    given = xsdm.fit(tables[0], "glm", background=tables[1], mask=north, cv=None)
    for model in drawn, given:
        assert model.training.places.y.min() > 47
        assert model.counts["presences outside the mask"] == outside[0]
    assert given.counts["background outside the mask"] == outside[1]
    assert pickle.loads(pickle.dumps(drawn)).study_area.mask is None


def test_a_target_group_is_the_default_only_when_large(env):
    for count, origin in (6, "random cells"), (30, "target group"):
        records, _ = xsdm.datasets.virtual_community(env, count, 30)
        options = {"by": "species", "species": ["species 2"], "cv": None}
        (model,) = env.sdm.fit_species(records, "glm", **options).values()
        assert origin in model.provenance["background"]
    table = env.sdm.sample(records)
    assert len(xsdm.fit_species(table, "glm", **options)) == 1
    with pytest.raises(ValueError, match="6 species are too few.*background='target-group'"):
        xsdm.fit_species(table[:180], "glm", **options)


def test_other_groups_never_train_the_fold_that_they_lie_in(env, monkeypatch):
    records, _ = xsdm.datasets.virtual_community(env, 6, 50)
    records["kind"] = records["species"] < "species 4"
    trained = []
    train = Algorithm._train

    def spy(self, sites, *args):
        if self.uses_other_groups:
            trained.append(sites.details.query("source == 'other_group'")["record"])
        return train(self, sites, *args)

    monkeypatch.setattr(Algorithm, "_train", spy)
    options = {"by": "species", "group": "kind", "background": "target-group", "cv": 3}
    (model,) = env.sdm.fit_species(records, species=["species 1"], **options).values()
    assert set(model.training.details["source"]) == {"record", "background"}
    assert set(pd.concat(trained).value_counts()) == {3}  # The whole fit, and two folds of three.


def test_several_species_are_not_fitted_as_one(env):
    records, _ = xsdm.datasets.virtual_community(env, 2)
    with pytest.raises(ValueError, match="names 2 species.*fit_species.*one_species=True"):
        env.sdm.fit(records, "glm")
    assert env.sdm.fit(records, "glm", one_species=True, cv=None).counts["presences"] > 100
    typed = records.assign(species=records["species"].replace("species 2", "Species 1"))
    with pytest.raises(ValueError, match="differ only in case"):
        env.sdm.fit_species(typed, "glm", by="species")


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("ID", lambda t: np.random.default_rng(0).random(len(t))),
        ("site_id", lambda t: t.index % 7),
        ("X", lambda t: np.arange(len(t)) + 1),
        ("nr", lambda t: t.index),
        ("count", lambda t: t.index % 5),
        ("n_birds", lambda t: (t.index % 5 + 1) * (len(t) < 200)),
    ],
)
def test_bookkeeping_is_not_taken_for_a_predictor(tables, name, make):
    ones, zeros = (table.assign(**{name: make(table)}) for table in tables)
    with pytest.raises(ValueError, match=f"'{name}'.*predictors="):
        xsdm.fit(ones, "glm", background=zeros)
    assert (
        xsdm.fit(ones, "glm", background=zeros, predictors=PREDICTORS, cv=None).predictors
        == PREDICTORS
    )


def test_each_setting_holds_without_balance(env, presences):
    options = {"balance": False, "cv": None, "random_state": 0}
    means = {
        downsample: env.sdm.predict(
            env.sdm.fit(presences, quick("rf", downsample=downsample), **options)
        ).mean()
        for downsample in (True, False, "auto")
    }
    assert means[True] > 0.1 > means[False] == means["auto"]
    drawn = env.sdm.fit(presences, quick("brt"), **options)
    assert len(drawn.estimators) == 5
    # Balanced, or with each draw at its own weight, the mean would be 0.1 or more.
    assert env.sdm.predict(drawn).mean() < 2 * drawn.training.y.mean() < 0.03


@pytest.mark.parametrize("pca", [False, True])
def test_an_estimators_classes_reach_the_model(env, presences, pca):
    plain = env.assign(soil=env["soil"].drop_attrs(deep=False).copy())
    plain["soil"].attrs = {}
    declaring = models.GLM(categorical=["soil"])
    options = {"cv": None, "pca": pca, "random_state": 0}
    expected = env.sdm.predict(env.sdm.fit(presences, "glm", **options))
    assert_close(plain.sdm.predict(plain.sdm.fit(presences, declaring, **options)), expected, 0)
    for recipe in [declaring, "gam"], xsdm.Tuned(declaring, {"terms": ["linear"]}, cv=2):
        assert plain.sdm.fit(presences, recipe, **options).schema.categorical == ("soil",)


def test_an_ensemble_has_its_members_abilities(tables, query):
    ones, zeros = (table.drop(columns="cat") for table in tables)
    envelopes = xsdm.fit(ones, xsdm.Ensemble(["bioclim", "domain"]))
    assert_close(envelopes.threshold, np.quantile(envelopes.predict(ones), 0.1), 1e-6)
    gappy = ones.assign(x3=ones["x3"].mask(ones.index % 3 == 0))
    mixed = xsdm.fit(gappy, [quick("brt", missing="learn"), "glm"], background=zeros, cv=2)
    assert mixed.counts["presences"] == len(ones)


def test_plain_requests_work(env, presences):
    options = {"cv": None, "random_state": 0}
    named = env.sdm.fit(presences, "glm", background="random", **options)
    assert named.scorer.digest == env.sdm.fit(presences, "glm", **options).scorer.digest
    twice = pd.concat([presences, presences])
    (model,) = env.sdm.fit_species(twice, "glm", by="species", thin=False, **options).values()
    assert model.counts["presences"] == 240
    with pytest.raises(ValueError, match="other species.*fit_species"):
        env.sdm.fit(presences, background="target-group")


@pytest.mark.parametrize("chunks", [None, 40])
def test_a_scalar_is_a_constant_layer(env, survey, chunks):
    table = env.sdm.sample(survey).assign(method=np.array(["net", "electric"])[survey.index % 2])
    table = table.assign(hours=survey.index % 5 + 0.5)
    model = xsdm.fit(table, "glm", response="observed", cv=None)
    layers = env.chunk(chunks) if chunks else env
    found = layers.assign(method="electric", hours=2).sdm.predict(model)
    expected = model.predict(table.assign(method="electric", hours=2))
    assert_close(found.sdm.sample(survey)["suitability"], expected, 0)
    along = layers.assign(method=("method_", ["net", "electric"]), hours=2).sdm.predict(model)
    assert_close(along[1], found, 0)


def test_slicing_sites_slices_every_column(env, survey):
    table = survey.assign(w=survey.index + 1.0, g=survey.index % 3, eventDate="2001-02-03")
    sites = env.sdm.fit(
        table, "glm", response="observed", weights="w", groups="g", cv=None
    ).training
    part = sites[np.arange(len(sites)) % 7 == 0]
    origin = table.iloc[part.record]
    assert_close(part.details[["weight", "group", "response"]], origin[["w", "g", "observed"]])
    assert_close(part.details[["x", "y"]], coordinates(origin))
    assert_close(part.table, env.sdm.sample(origin)[list(env)])
    assert set(part.time.astype(str)) == {"2001-02-03"}
