"""Each record meets the conditions of its own step."""

import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from dated import cube, records, steps_met
from hypothesis import given, settings
from hypothesis import strategies as st

import xsdm

DAYS = pd.date_range("2020-01-01", "2020-03-31")
MONTHS = pd.date_range("2020-01-01", periods=12, freq="MS")
YEARS = pd.date_range("2000-01-01", periods=4, freq="YS")


@settings(max_examples=60)
@given(
    calendar=st.sampled_from(["numpy", "standard", "noleap", "360_day", "julian", "all_leap"]),
    unit=st.sampled_from(["D", "MS", "YS"]),
    is_lazy=st.booleans(),
    seed=st.integers(0, 2**16),
)
def test_sampled_values_equal_direct_indexing(calendar, unit, is_lazy, seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(3, 40))
    kind = (
        {"use_cftime": False} if calendar == "numpy" else {"calendar": calendar, "use_cftime": True}
    )
    starts = xr.date_range("1999-02-01", periods=size + 1, freq=unit, **kind)

    def within(step):
        seconds = (starts[step + 1] - starts[step]).total_seconds()
        return starts[step] + datetime.timedelta(seconds=int(rng.integers(seconds)))

    order = rng.permutation(size)
    env = cube(time=[within(step) for step in order], depth=[50, 0, 10])
    env["floor"] = env["sst"].isel(time=0, depth=0, drop=True)
    values = env["sst"].values
    env = env.transpose(*rng.permutation(list(env.dims)))
    if is_lazy:
        env = env.chunk({dim: int(rng.integers(2, n + 1)) for dim, n in env.sizes.items()})
    step, level, row, column = (rng.integers(n, size=30) for n in values.shape)
    table = records(
        row,
        column,
        eventDate=[within(order[k]).strftime("%Y-%m-%d") for k in step],
        metres=np.array([50, 0, 10])[level] + rng.uniform(0, 4, 30),
    )
    found = env.sdm.sample(table, match={"depth": "metres"})
    np.testing.assert_array_equal(found["sst"], values[step, level, row, column])
    np.testing.assert_array_equal(found["floor"], values[0, 0, row, column])


@pytest.mark.parametrize(
    ("axis", "dates", "expected"),
    [
        (MONTHS, ["2020-01-27", "2020-02", "2020", "2021-01-01", None], [0, 1, -1, -1, -1]),
        (MONTHS + pd.offsets.MonthEnd(), ["2020-02-01", "2020-01-31 23:59"], [1, 0]),
        (MONTHS[[0, 1, 5, 6]], ["2020-03-01", "2020-06-30"], [-1, 2]),
        (MONTHS, ["2020-01-05/2020-01-20", "2020-02-05/20", "2020-01-05/02-20"], [0, 1, -1]),
        (MONTHS, ["2020-01-31T23:00-05:00", "2020-03-01T01:00:00.5+0200"], [1, 1]),
        (MONTHS, ["3 Feb 2020", "March 4, 2020", "Apr-2020", "05/2020", "soon"], [1, 2, 3, 4, -1]),
        (MONTHS, ["2020-02-30", "2020-13-01", "2020/3/1", "2020-04-00"], [-1, -1, 2, 3]),
        (MONTHS, ["01/02/2020", "13/02/2020 1:30 PM"], [1, 1]),
        (MONTHS, ["01/02/2020", "02/13/2020"], [0, 1]),
        (MONTHS, [20200227, 202003, 2020, 2020.5], [1, 2, -1, 6]),
        (MONTHS, pd.period_range("2020-02", periods=2, freq="M"), [1, 2]),
        (MONTHS, [datetime.date(2020, 4, 30), datetime.datetime(2020, 5, 1)], [3, 4]),
        (MONTHS, pd.to_datetime(["2020-02-01 03:00"]).tz_localize("Asia/Tokyo"), [0]),
        (MONTHS.to_period(), ["2020-01-27", "2020-12-31"], [0, 11]),
        (YEARS, ["2001-12-31", "2002", "01/02/2003", "2001/2002"], [1, 2, 3, -1]),
        (DAYS, ["2020-01-02 23:59", "2020-02-29", "2020-02", "2019-12-31"], [1, 59, -1, -1]),
        (DAYS[[0, 1, 2, 9]], ["2020-01-04", "2020-01-10"], [-1, 3]),
        (DAYS[::7], ["2020-01-04", "2020-01-05", "2019-12-20"], [0, 1, -1]),
        (DAYS[[0, 8, 16, 80, 88]], ["2020-01-20", "2020-02-10"], [2, -1]),
        (pd.date_range("2020", periods=9, freq="6h"), ["2020-01-01 08:00", "2020-01-02"], [1, -1]),
        ([2000, 2001, 2003], ["2001-12-31", "2002-06-01", "2003"], [1, -1, 2]),
        ([2000, 2001, 2003], [2001.9, 2002, 2000], [1, -1, 0]),
        ([2000, 2005, 2010], ["2002-12-31", "2003", "2012", "2013"], [0, 1, 2, -1]),
        ([0, -5000, -10000], [-7400, -7600, 2000, -13000], [1, 2, 0, -1]),
    ],
)
def test_a_date_falls_in_the_step_that_holds_it(axis, dates, expected):
    assert steps_met(cube(time=axis), {"time": "seen"}, seen=dates) == expected


def test_the_usual_columns_are_found_and_fill_each_others_gaps():
    env = cube(time=DAYS)
    fields = {"year": [1999, 2020, 2020], "month": [1, 2, 2], "day": [1, 3, None]}
    assert steps_met(env, eventDate=["2020-01-05", None, ""], **fields) == [4, 33, -1]
    assert steps_met(env, time=DAYS[[7]]) == [7]
    assert steps_met(cube(time=YEARS), Year=[2002]) == [2]


def test_numbers_count_as_the_axis_does_and_dates_are_converted():
    since = xr.Variable("time", [-20, 0, 20], {"units": "years since 1950-01-01"})
    assert steps_met(cube(time=since), time_bp=[-18, 3]) == [0, 1]
    assert steps_met(cube(time=since), time_bp=["-18", "NA", "12"]) == [0, -1, 2]
    assert steps_met(cube(time=since), year=[1932, 1968]) == [0, 2]
    months = xr.Variable("time", [0.5, 1.5, 2.5], {"units": "months since 1960-11-01"})
    assert steps_met(cube(time=months), date=["1961-01-31"]) == [2]
    days = xr.Variable("time", [0, 1, 2], {"units": "days since 2001-02-28", "calendar": "360_day"})
    assert steps_met(cube(time=days), date=["2001-02-30"]) == [2]


@pytest.mark.parametrize("last_day", [0, 1])
def test_bounds_decide_wherever_the_step_is_stamped(tmp_path, last_day):
    starts = pd.date_range("2020-01-01", periods=5, freq="2MS")
    ends = starts[1:] - pd.Timedelta(days=last_day)
    env = cube(time=starts[1:]).assign(edges=(("time", "nv"), np.column_stack([starts[:-1], ends])))
    env["time"].attrs["bounds"] = "edges"
    env["time"].encoding["units"] = "days since 2000-01-01"
    env.to_netcdf(tmp_path / "a.nc")
    opened = xsdm.open_predictors(tmp_path / "a.nc")
    xsdm.write(opened, tmp_path / "a.zarr")
    dates = ["2020-01-01", "2020-02-29", "2020-03-01", "2020-08-31", "2020-09-01"]
    for each in env, opened["sst"], xsdm.open_predictors(tmp_path / "a.zarr"):
        assert steps_met(each, date=dates) == [0, 0, 1, 3, -1]
    drawn = opened.sdm.sample_background(8, records=records(date=["2020-03-02"]), random_state=0)
    assert set(opened.sdm.sample(drawn)["sst"] // 1000) == {1}


def test_climatologies():
    dates = ["1987-01-27", "2003-12", "2003"]
    env = cube(month=np.arange(1, 13))
    assert steps_met(env, date=dates) == steps_met(env, {"month": "on"}, on=dates) == [0, 11, -1]
    assert steps_met(env, {"month": "m"}, m=["March", "4", "13"]) == [2, 3, -1]
    assert steps_met(env, month=[5]) == steps_met(cube(time=MONTHS), {"time": "m"}, m=[5]) == [4]
    marked = cube(time=xr.Variable("time", MONTHS, {"climatology": "climatology_bounds"}))
    assert steps_met(xsdm.open_predictors(marked), date=dates) == [0, 11, -1]
    seasons = cube(season=["DJF", "JJA", "MAM", "SON"])
    assert steps_met(seasons, date=["2001-12-05/2002-02-01", "2001-05", "2001"]) == [0, 2, -1]
    assert steps_met(cube(dayofyear=np.arange(1, 367)), date=["2020-03-01", "2021-03-01"]) == [
        60,
        59,
    ]


def test_other_axes_take_the_nearest_step_or_the_label():
    depths = [0, 4, 6, 65, 71, None]
    assert steps_met(cube(depth=[0, 10, 50]), {"depth": "z"}, z=depths) == [0, 0, 1, 2, -1, -1]
    assert steps_met(cube(gcm=["b", "a"]), {"gcm": "g"}, g=["a", "b", "c"]) == [1, 0, -1]


def test_static_yearly_and_daily_layers_mix():
    days = pd.date_range("2000-12-30", periods=4)
    daily = cube(time=days)
    floor = cube(name="floor")
    table = records(column=[1, 2], seen=["2000-12-31", "2001-01-02"])
    apart = xr.merge([daily, cube(name="cover", year=[2001, 2000]), floor], compat="override")
    opened = xsdm.open_predictors([cube(name="cover", time=YEARS[1::-1]), daily, floor])
    assert opened.sizes["time"] == 4
    for env in apart, opened:
        found = env.sdm.sample(table, match={"time": "seen"})
        assert found[["sst", "cover", "floor"]].values.tolist() == [[1001, 1001, 1], [3002, 2, 2]]


@pytest.mark.parametrize(
    ("axes", "match", "columns", "cause"),
    [
        ({"time": DAYS}, None, {"site": [1]}, "no column of dates"),
        ({"time": DAYS}, {"time": "dat"}, {"date": ["2020"]}, "Did you mean 'date'"),
        ({"time": DAYS}, {"tim": "date"}, {"date": ["2020"]}, "no extra dimension 'tim'"),
        ({"time": DAYS}, None, {"date": ["01/02/2020", "03/03/2020"]}, "either way round"),
        ({"time": DAYS}, None, {"date": ["13/01/2020", "01/13/2020", "1/2/2020"]}, "either way"),
        ({"time": DAYS}, None, {"date": ["1999-01-01"]}, "2020-01-01 to 2020-03-31.*1999.*outside"),
        ({"time": DAYS}, None, {"year": [2020]}, "too vague"),
        ({"time": DAYS}, None, {"date": ["1/2/20"]}, "cannot be read as dates"),
        ({"time": DAYS[[0, 0]]}, None, {"date": ["2020-01-01"]}, "distinct"),
        ({"time": DAYS}, {"time": "month"}, {"month": [1]}, "holds months"),
        ({"depth": [0, 5]}, None, {"depth": [1]}, r"match=\{'depth'"),
        ({"time": [-9, -6, -3, 0]}, {"time": "bp"}, {"bp": [1, 5, 7, 9]}, "count the other way"),
    ],
)
def test_bad_input_names_its_cause(axes, match, columns, cause):
    with pytest.raises(ValueError, match=cause):
        steps_met(cube(**axes), match, **columns)


class CountingStore(zarr.storage.WrapperStore):
    read = set()  # noqa: RUF012 - Copies of the store must share it.

    async def get(self, key, *arguments, **options):
        self.read.add(key)
        return await super().get(key, *arguments, **options)


@pytest.mark.parametrize(
    "opener",
    [
        xsdm.open_predictors,
        lambda store: xr.open_zarr(store, consolidated=False),
        lambda store: xr.open_zarr(store, consolidated=False) + 0,
    ],
)
def test_only_the_chunks_that_hold_records_are_read(opener):
    store = zarr.storage.MemoryStore()
    cube(time=DAYS).to_zarr(store, encoding={"sst": {"chunks": (10, 2, 2)}}, consolidated=False)
    env = opener(CountingStore(store))
    CountingStore.read.clear()
    found = env.sdm.sample(records([0, 3, 3], [0, 4, 4], date=DAYS[[85, 11, 12]]))
    assert found["sst"].tolist() == [85000, 11019, 12019]
    assert CountingStore.read == {"sst/c/8/0/0", "sst/c/1/1/2"}


def test_clean_and_thin_go_by_cell_and_step():
    env = cube(time=MONTHS)
    env["sst"][2, 0, 0] = np.nan
    dates = ["2020-01-05", "2020-01-27", "2020-02-01", "2020-03-01", "2020", "1990-01-01", None]
    table = records(column=[0, 0.2, 0, 0.3, 0, 0, 0], date=dates)
    kept, dropped = env.sdm.clean(table)
    assert list(kept.index) == [0, 2]
    assert list(dropped["reason"]) == [
        "duplicate",
        "missing predictors",
        "dated too vaguely for the time axis",
        "outside the time axis",
        "without a date",
    ]
    snapped, _ = env.sdm.clean(table, snap_km=100)
    assert snapped.geometry.x.to_dict() == {0: 10.5, 2: 10.5, 3: 11.5}
    for options in {}, {"distance_km": 50}:
        with pytest.warns(xsdm.SDMWarning, match="Left out 1 points"):
            thinned = env.sdm.thin(table, **options)
        assert (list(thinned.index), thinned.attrs["thinned"]) == ([0, 2, 3], 4)
    assert len(cube(gcm=["a", "b"]).sdm.thin(table)) == 1


def test_background_follows_the_records_and_the_valid_cells_of_each_step():
    env = cube((20, 30), time=YEARS)
    env["sst"][1, :10] = np.nan
    env["sst"][3, 10:] = np.nan
    seen = records(15, year=[2000] + [2001] * 3 + [2003] * 6)

    def drawn(layers):
        found = layers.sdm.sample_background(300, records=seen, random_state=0)
        return found.assign(x=found.geometry.x, y=found.geometry.y).drop(columns="geometry")

    background = drawn(env)
    assert background["time"].dt.year.value_counts().to_dict() == {2000: 30, 2001: 90, 2003: 180}
    assert env.sdm.sample(background)["sst"].notna().all()
    assert not background.duplicated().any()
    for other in env.chunk(time=3, y=7, x=11), env.isel(time=[2, 0, 3, 1], y=slice(None, None, -1)):
        pd.testing.assert_frame_equal(drawn(other), background)


def test_a_step_with_few_cells_keeps_its_share():
    env = cube(time=YEARS)
    seen = records(year=[2000, 2001, 2001, 2001])
    with pytest.warns(xsdm.SDMWarning, match="11 points repeat"):
        found = env.sdm.sample_background(40, records=seen, exclude=seen[1:], random_state=0)
    assert found["time"].dt.year.value_counts().to_dict() == {2000: 10, 2001: 30}
    assert 1000 not in set(env.sdm.sample(found)["sst"])


def test_a_target_group_has_a_site_for_each_cell_and_step():
    env = cube(time=YEARS)
    others = records(column=[0, 0, 0, 1], year=[2000, 2000, 2001, 2001])
    found = env.sdm.target_group_background(
        others, exclude=records(column=[0, 1], year=[2002, 2001])
    )
    assert env.sdm.sample(found)["sst"].tolist() == [0, 1000]


def test_predictors_are_screened_over_all_the_steps():
    env = cube((20, 30), time=YEARS)
    env["cell"] = env["sst"] % 1000
    env["twice"] = 2 * env["sst"]
    assert len(env.sdm.select_predictors()) == 2
    assert env.sdm.pca().mean_["sst"] == pytest.approx(float(env["sst"].mean()), rel=0.01)
