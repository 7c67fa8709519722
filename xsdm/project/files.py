"""``xsdm predict``: from a model file and raster files to a map file."""

from collections.abc import Sequence
from typing import Any

from xsdm.fitting.model_file import load
from xsdm.io.lineage import Lineage
from xsdm.io.locations import Location
from xsdm.io.predictors import open_predictors
from xsdm.io.write import write
from xsdm.project.predict import predict


def predict_files(
    model_path: str,
    predictors: Sequence[str],
    out: str,
    *,
    clamp: bool,
    overwrite: bool,
    **raster_options: Any,
) -> None:
    model = load(model_path)
    env = open_predictors(predictors, categorical=model.schema.categorical, **raster_options)
    # The map's own graph lacks the model's file, the grid's, and layers that the model ignores.
    inputs = Lineage.of(env, files=[model_path, raster_options.get("like")])
    inputs.refuse_as_target(Location.of(out).identity)
    write(predict(env, model, clamp=clamp), out, overwrite=overwrite)
