"""Speed of every raster call, through each interface.

Times are in milliseconds, warm, on two cores. "Memory" starts from a loaded Dataset. "Threads" and
"Cluster" (two worker processes) start from the files, as terra does, so they include reading;
the row "read" is that cost alone. "Times faster" compares terra with Threads. The virtual inputs
are 8 tiled, compressed GeoTIFFs with 20% sea, and take 10,000 points; Bradypus has 9 layers.
On the largest input, terra's slowest calls are left out.
"""

import os

import numpy as np
import shapely
import xarray as xr
from distributed import Client

import xsdm
from benchmarks.harness import agreement, cores, installed, timed
from xsdm.evaluation import cluster_maps

TERRA = """
suppressMessages(library(terra)); terraOptions(progress = 0); files <- paths$path; r <- rast(files)
numeric <- r[[!names(r) %in% c("soil", "biome")]]; first <- r[[1]]; xy <- as.matrix(sites)
few <- vect(xy[1:100, ], crs = crs(r)); e <- ext(r)
timed("open", rast(files), nothing)
timed("read", values(r), nothing)
timed("sample", extract(r, xy), function(v) v[[1]])
timed("clean", {v <- extract(r, xy); xy[complete.cases(v) & !duplicated(xy), ]}, nothing)
timed("thin by cell", xy[!duplicated(cellFromXY(r, xy)), ], nrow)
timed("mask: buffer", mask(allNA(r) | anyNA(r), aggregate(buffer(few, 5e4))), nothing)
timed("mask: polygon", mask(anyNA(r), as.polygons(e * 0.6, crs = crs(r))), nothing)
middle <- global(first, mean, na.rm = TRUE)[[1]]
if (ncell(r) < 2e6) timed("mask: patches", patches(first > middle, 8, zeroAsNA = TRUE), nothing)
if (ncell(r) < 2e6) timed("background", spatSample(r, 5000, na.rm = TRUE, xy = TRUE), nothing)
if (ncell(r) < 2e6) timed("pca", princomp(numeric, cor = TRUE), function(p) p$sdev[1]^2)
pca <- princomp(na.omit(spatSample(numeric, 5000, "regular")), cor = TRUE)
timed("transform", predict(numeric, pca, index = 1:3), nothing)
timed("terrain", terrain(first, c("slope", "aspect")), nothing)
timed("area", expanse(classify(first, 5), unit = "km", byValue = TRUE), nothing)
coarse <- rast(e, nrows = nrow(r) %/% 3, ncols = ncol(r) %/% 3, crs = crs(r))
timed("resample", resample(first, coarse, "average"), nothing)
timed("write GeoTIFF", writeRaster(first, "out.tif", filetype = "COG", overwrite = TRUE), nothing)
"""


def inputs(settings):
    if (folder := settings.data / "bradypus").is_dir() and not settings.quick:
        yield "Bradypus: 35,712 cells", sorted(folder.glob("*.grd")), "biome"
    for side in settings.size((1024, 3240), (64,)):
        (folder := settings.scratch / str(side)).mkdir()
        env = xsdm.datasets.virtual_landscape((side, side), extra=2).compute()
        for name, layer in env.items():
            layer.rio.to_raster(folder / f"{name}.tif", tiled=True, compress="deflate")
        yield f"Virtual: {side * side:,} cells", [folder / f"{name}.tif" for name in env], "soil"


def calls(env, records, model, ensemble, pca, scratch):
    """Each call, run to its end. Those that return numbers are compared with terra."""
    first = next(iter(env))
    west, south, east, north = env.rio.bounds()
    box = shapely.affinity.scale(shapely.box(west, south, east, north), 0.6, 0.6)
    coarse, middle = env[first][1::3, 1::3], float(model.training.X[:, 0].mean())
    scaled = env[first] / float(model.training.X[:, 0].max())
    warmer = env.assign({first: env[first] * xr.DataArray(np.float32([1.1, 1.2]), dims="scenario")})

    seasons = xr.DataArray(np.float32(2 + np.sin(np.arange(12) / 2)), dims="month")
    monthly = xr.Dataset(dict.fromkeys(["tmin", "tmax", "prec"], env[first] * seasons))

    def change():
        maps = env.sdm.predict(model), warmer.sdm.predict(model)
        return xsdm.range_change(*maps, threshold=0.5, dispersal=10).areas

    return {
        "read": lambda: env.compute(),
        "sample": lambda: env.sdm.sample(records)[first],
        "clean": lambda: env.sdm.clean(records),
        "thin by cell": lambda: len(env.sdm.thin(records)),
        "mask: buffer": lambda: env.sdm.background_mask(records[:100], buffer_km=50).values,
        "mask: polygon": lambda: env.sdm.background_mask(region=box).values,
        "mask: patches": lambda: (
            env[[first]].sdm.background_mask(where=env[first] > middle, min_patch_km2=99).values
        ),
        "background": lambda: env.sdm.sample_background(5000, random_state=0),
        "target group": lambda: env.sdm.target_group_background(records),
        "effort": lambda: env.sdm.sampling_effort(records[:1000], bandwidth_km=25).values,
        "range points": lambda: env.sdm.range_points(shapely.affinity.scale(box, 0.2, 0.2)),
        "select predictors": lambda: env.sdm.select_predictors(),
        "bioclim": lambda: monthly.sdm.bioclim().compute(),
        "pca": lambda: env.sdm.pca().eigenvalues_[0],
        "transform": lambda: env.sdm.transform(pca).compute(),
        "terrain": lambda: env.sdm.terrain(first).compute(),
        "area": lambda: scaled.sdm.area(),
        "resample": lambda: xsdm.open_predictors(env[[first]], like=coarse).compute(),
        "predict (Maxent)": lambda: env.sdm.predict(model).values,
        "predict (ensemble)": lambda: env.sdm.predict(ensemble).values,
        "richness of 10": lambda: env.sdm.richness(dict.fromkeys(range(10), model)).values,
        "variance shares": lambda: warmer.sdm.predict(model).sdm.variance_shares().compute(),
        "novelty": lambda: env.sdm.novelty(model).compute(),
        "range change, 2 scenarios": change,
        "cluster 8 maps": lambda: cluster_maps(env.to_dataarray()[:8]),
        "write GeoTIFF": lambda: xsdm.write(env[first], scratch / "out.tif", overwrite=True),
        "write Zarr": lambda: xsdm.write(env[first], scratch / "out.zarr", overwrite=True),
    }


def rows(settings, paths, classes):
    seconds, env = timed(lambda: xsdm.open_predictors(paths, categorical=[classes]))
    loaded = env.compute()
    records = loaded.sdm.sample_background(min(10_000, env[classes].size // 10), random_state=1)[
        ["geometry"]
    ]
    first = loaded[next(iter(env))]
    sites = loaded.sdm.sample_background(200, mask=first > first.median(), random_state=0)
    arguments = (
        records,
        loaded.sdm.fit(sites, "maxent", random_state=0),
        loaded.sdm.fit(sites, cv=None, random_state=0),
        loaded.sdm.pca(n_components=3),
        settings.scratch,
    )
    found = {
        "Memory": {
            name: timed(call, 0.2)
            for name, call in calls(loaded, *arguments).items()
            if name != "read"
        }
    }
    found["Threads"] = {"open": (seconds, None)} | {
        name: timed(call, 0.2) for name, call in calls(env, *arguments).items()
    }
    if not settings.quick:
        with Client(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ):
            found["Cluster"] = {
                name: timed(call, 0.2) for name, call in calls(env, *arguments).items()
            }
    terra = settings.r(
        TERRA,
        paths=xr.DataArray(list(map(os.fspath, paths))).to_dataframe("path"),
        sites=records.get_coordinates(),
    )
    for name, (ours, result) in found["Threads"].items():
        row = {"Call": name} | {way: 1e3 * found[way].get(name, [np.nan])[0] for way in found}
        if name in terra:
            seconds, theirs = terra[name]
            row |= {"terra": 1e3 * seconds, "Times faster": seconds / ours}
            row["Results"] = agreement(result, theirs, 1e-3) if len(theirs) else ""
        yield row


def terrain(settings):
    import xrspatial

    env = xsdm.datasets.virtual_landscape((settings.size(3240, 64),) * 2)[["elevation"]].compute()
    flat = xsdm.datasets.virtual_landscape(
        env["elevation"].shape, bounds=(4e5, 5e6, 6e5, 5.2e6), crs=32633
    )[["elevation"]].compute()
    for name, dem, method in ("lon/lat", env, "geodesic"), ("UTM", flat, "planar"):
        ours, result = timed(lambda: dem.sdm.terrain("elevation", edges="nan")["slope"].values)
        both = xrspatial.slope, xrspatial.aspect
        seconds, (theirs, _) = timed(
            lambda: [each(dem["elevation"], method=method) for each in both]
        )
        row = {
            "Grid": name,
            "xsdm": 1e3 * ours,
            "xarray-spatial": 1e3 * seconds,
            "Times faster": seconds / ours,
        }
        yield row | {"Results": agreement(result, theirs, correlation=0.99)}


def run(settings):
    with cores(2):
        for title, paths, classes in inputs(settings):
            yield title, rows(settings, paths, classes)
        if installed("xrspatial"):
            yield "Slope and aspect of 10,497,600 cells in memory", terrain(settings)
