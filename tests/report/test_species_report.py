"""The page of many species."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from helpers import assert_close, coordinates

import xsdm
from xsdm.fitting.species import SpeciesModels
from xsdm.io.local_copy import local_copies
from xsdm.providers.credits import Credit

MARKUP = "<b>=elm</b>"


@pytest.fixture(scope="module")
def models(land):
    records, _ = xsdm.datasets.virtual_community(land, 2, 40)
    records["species"] = [MARKUP] * 40 + ["oak"] * 39 + ["yew"]
    return land.sdm.fit_species(records, "glm", by="species", mask="all", random_state=0)


@pytest.fixture(scope="module")
def sites(dweller):
    survey = dweller.survey(150, random_state=0)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(coordinates(survey), columns=["lon", "lat"])
    table["elm"] = survey["observed"].to_numpy(int)
    table["oak"] = rng.binomial(1, 0.6 - 0.4 * table["elm"])
    return table.assign(tits=rng.poisson(1 + 3 * table["elm"]), jays=rng.poisson(2, len(table)))


def cells(page, caption):
    return page.figure(caption).axes[0].images[0].get_array().filled(np.nan)


def total(models, env):
    return env.sdm.predict(models).sum("species", skipna=False).squeeze()


@pytest.mark.parametrize("dispersal", ["unlimited", "none"])
def test_maps_and_figures_are_those_of_the_species(report, models, land, warmer, dispersal):
    page = report(models, future=warmer, dispersal=dispersal)
    now = land.sdm.predict(models).sdm.binary(models.thresholds)
    later = warmer.sdm.predict(models).sdm.binary(models.thresholds).squeeze("scenario")
    later = later * now if dispersal == "none" else later
    assert_close(cells(page, "Richness:"), now.sum("species", skipna=False))
    assert_close(cells(page, "Change in"), (later - now).sum("species", skipna=False))
    assert np.nansum(cells(page, "weighted by range")) == pytest.approx(2, 1e-4)
    for name, model in models.items():
        sites, auc, _, _, threshold, km2, net = page.numbers(f"{name} | # | # | # | # | # | # | #%")
        before, after = (each.sel(species=name).sdm.area(threshold=1) for each in (now, later))
        assert sites == model.training.y.sum()
        assert auc == pytest.approx(model.scores["auc"], abs=0.005)
        assert [threshold, km2] == pytest.approx([model.threshold, before], 0.005)
        assert net == pytest.approx(100 * (after / before - 1), abs=0.5)


@pytest.mark.parametrize("dispersal", ["unlimited", "none"])
def test_study_areas_limit_the_maps_unless_that_would_show_the_records(
    report, land, warmer, dispersal
):
    is_near = (land.x > 18) & (land.y < 44)
    is_cool = land["temperature"] < land["temperature"].where(is_near).median()
    records = land.sdm.sample_background(25, mask=is_near & is_cool, random_state=0)
    model = land.sdm.fit(records, "glm", predictors=["temperature"], cv=2, random_state=0)
    now, later = (each.sdm.predict(model).sdm.binary(model.threshold) for each in (land, warmer))
    change = (later * now if dispersal == "none" else later).squeeze("scenario") - now
    inside = model.study_area.on(land)
    assert abs(change * ~inside).sum() > 0
    for shown, counted in (True, inside), (False, True):
        page = report(
            SpeciesModels({"elm": model}, {}), future=warmer, dispersal=dispersal, records=shown
        )
        assert_close(cells(page, "Richness:"), now * counted)
        assert_close(cells(page, "Change in"), change * counted)
        assert ("only within its study area" in page.text) == shown


def test_names_stay_text_and_failures_are_listed(report, models, tmp_path):
    page = report(models, title="<i>Trees</i>")
    assert f"yew{models.failures['yew']}" in page.text
    assert page.text.count("There are no true absences") == 1
    source = (tmp_path / "r.html").read_text("utf-8")
    assert "<b>" not in source
    assert "<i>Trees" not in source


def test_loaded_models_need_the_layers_only_for_maps(report, models, land, warmer, tmp_path):
    models.save(tmp_path / "all.xsdm")
    loaded = xsdm.load(tmp_path / "all.xsdm")
    assert report(loaded, env=land).text == report(models).text
    assert "km²" not in report(loaded).text
    with pytest.raises(ValueError, match="pass env="):
        report(loaded, future=warmer)
    with pytest.raises(ValueError, match="No species has a model"):
        report(SpeciesModels({}, models.failures))


def test_counts_give_the_abundance_of_all(report, sites, land, warmer):
    models = land.sdm.fit_species(sites, "glm", response=["tits", "jays"], family="poisson")
    page = report(models, future=warmer)
    assert_close(cells(page, "all the species together"), total(models, land), 1e-5)
    assert_close(cells(page, "Change in"), total(models, warmer) - total(models, land), 1e-5)
    assert "Expected total" in page.text
    assert "Threshold" not in page.text


def test_spatial_models_change_by_their_potential(report, sites, land, warmer):
    models = land.sdm.fit_species(sites, "glm", response=["elm", "oak"], spatial=True)
    potentials = SpeciesModels({name: model.potential for name, model in models.items()}, {})
    page = report(models, future=warmer)
    assert_close(cells(page, "Expected richness"), total(models, land), 1e-6)
    change = total(potentials, warmer) - total(potentials, land)
    assert_close(cells(page, "Change in expected"), change, 1e-6)
    hidden = report(models, records=False)
    assert_close(cells(hidden, "Expected richness"), total(potentials, land), 1e-6)


def test_lazy_layers_are_read_once(report, models, land):
    reads = []
    lazy = land.chunk(y=21, x=22)
    lazy["rainfall"].data = lazy["rainfall"].data.map_blocks(
        lambda block: reads.append(1) or block, meta=np.empty((0, 0), "f4")
    )
    assert report(models, env=lazy).text == report(models).text
    assert len(reads) == 4


def test_a_copy_keeps_types_and_needs_room(land, tmp_path, monkeypatch):
    layers = land.assign(soil=(land["rainfall"] > 900).astype("u1").assign_attrs(categorical=1))
    lazy = layers.chunk(y=21)
    copy, _ = local_copies(lazy, None, list(lazy), tmp_path)
    xr.testing.assert_identical(copy.compute(), layers)
    assert copy["soil"].dtype == "u1"
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.warns(xsdm.SDMWarning, match="too little room"):
        assert local_copies(lazy, None, list(lazy), tmp_path)[0] is lazy


def test_each_source_is_credited_once(report, models):
    source = {"role": "predictors", "source": "Clim", "citation": "Ann 2017.", "terms": "Unpaid."}
    credited = {
        name: replace(model, provenance={**model.provenance, "sources": [source]})
        for name, model in models.items()
    }
    borders = gpd.GeoSeries([shapely.box(0, 40, 20, 45)], crs=4326)
    borders.attrs |= Credit("Atlas", "Bo 2020.", "Free.").attrs
    text = report(SpeciesModels(credited, {}), borders=borders).text
    assert text.count("Predictors from ClimAnn 2017. Terms: Unpaid.") == 1
    assert "Borders from AtlasBo 2020. Terms: Free." in text
