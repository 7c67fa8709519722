"""``--gbif`` and ``--climate``: the inputs of ``xsdm run`` that come from public services."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial

import geopandas as gpd
import xarray as xr

from xsdm import providers
from xsdm.cli.parser import given
from xsdm.cli.results_folder import Results
from xsdm.cli.stages import stage
from xsdm.common.messages import check_choice
from xsdm.io.occurrences import read_occurrences
from xsdm.io.predictors import open_predictors
from xsdm.io.spreadsheet import write_csv
from xsdm.prepare.clean import plausible
from xsdm.providers.climate import Scenario, scenario_axes
from xsdm.providers.regions import Box

_DATASETS = "gbif_datasets.csv"


def fetch_inputs(args: Namespace, results: Results) -> gpd.GeoDataFrame | None:
    """The records, unless they are yet to be read. Fetched layers take their places in ``args``."""
    _check_flags(args)
    fetch_climate = _climate_provider(args) if args.climate else None
    if args.gbif:
        records = _gbif_records(args, results)
    elif fetch_climate:
        if args.crs == "predictors":
            args.crs = "EPSG:4326"
        locating = given(args, "crs", "x", "y", "layer")
        records = read_occurrences(args.occurrences, keep_absent=True, **locating)
    else:
        return None
    if fetch_climate:
        box = _region(args, records)
        stage(f"Fetching {args.climate} for --region {' '.join(f'{edge:g}' for edge in box)}")
        _put_climate(args, partial(fetch_climate, region=box))
    return records


def _wanted_futures(args: Namespace) -> dict[str, Scenario]:
    """Those that have no files."""
    return {name: Scenario(*name.split(":")) for name, path in args.future or () if not path}


def _check_flags(args: Namespace) -> None:
    if not (args.predictors or args.climate):
        raise ValueError("Give --predictors with your own layers, or --climate worldclim:10m.")
    if not args.gbif and (flags := given(args, "country", "years", "refresh")):
        raise ValueError(f"--{next(iter(flags))} needs --gbif.")
    if args.gbif and (flags := given(args, "x", "y", "layer")):
        raise ValueError(f"--{next(iter(flags))} describes a file, and --gbif reads none.")
    if args.region and not (args.gbif or args.climate):
        raise ValueError("--region needs --gbif or --climate.")
    if not args.climate and (futures := _wanted_futures(args)):
        raise ValueError(
            f"--future {next(iter(futures))} needs --climate. For your own files, write NAME=GLOB."
        )


def _climate_provider(args: Namespace) -> Callable[..., xr.Dataset]:
    """It checks the names now, so that a slip costs no download."""
    from xsdm.providers import chelsa_layers, worldclim_layers

    choices = {
        f"worldclim:{resolution}": partial(providers.worldclim, resolution)
        for resolution in worldclim_layers.RESOLUTIONS
    }
    choices["chelsa"] = partial(providers.chelsa)
    check_choice("climate", args.climate, choices)
    offered = (chelsa_layers if args.climate == "chelsa" else worldclim_layers).FUTURES
    for scenario in _wanted_futures(args).values():
        scenario_axes(offered, *scenario)
    return choices[args.climate]


def _gbif_records(args: Namespace, results: Results) -> gpd.GeoDataFrame:
    results.reserve([_DATASETS])
    stage("Fetching the records from GBIF")
    records = providers.gbif(args.gbif, **given(args, "country", "years", "region", "refresh"))
    print(records.attrs["xsdm_citation"])
    datasets = records.reindex(columns=["datasetKey", "license"]).value_counts(dropna=False)
    write_csv(datasets.to_frame("records"), results.draft / _DATASETS)
    return records


def _region(args: Namespace, records: gpd.GeoDataFrame) -> Box:
    if args.region:
        return Box.of(args.region)
    distances = given(args, "buffer_km", "dispersal").values()
    reach_km = sum(km for km in distances if isinstance(km, float))
    # A fossil, or a record at 0/0, must not draw the region across an ocean.
    return Box.around(plausible(records, **given(args, "wild_only", "gbif_flags")), reach_km)


def _put_climate(args: Namespace, fetch: Callable[..., xr.Dataset]) -> None:
    present = fetch()
    print(f"{present.attrs['xsdm_source']}: {present.attrs['xsdm_terms']}")
    own = args.predictors or []
    if own and not args.like:
        reading = given(args, "nodata", "categorical", crs="raster_crs")
        own = [open_predictors(own, like=present, **reading)]
        args.raster_crs = None  # It has served, and need not be the climate's.
    args.predictors = [present, *own]
    futures = {}
    for name, scenario in _wanted_futures(args).items():
        stage(f"Fetching {name}")
        futures[name] = fetch(**scenario._asdict()).squeeze(Scenario._fields, drop=True)
    args.future = [(name, futures.get(name, path)) for name, path in args.future or ()]
