"""``xsdm predict``: from a model file and raster files to a map file."""

from argparse import Namespace

from xsdm.cli.parser import given
from xsdm.fitting.load import load
from xsdm.fitting.model import Model
from xsdm.io.lineage import Lineage
from xsdm.io.locations import Location
from xsdm.io.predictors import open_predictors
from xsdm.io.write import write
from xsdm.project.predict import predict


def predict_files(args: Namespace) -> None:
    model = load(args.model)
    options = given(args, "like", "nodata", crs="raster_crs")
    models = [model] if isinstance(model, Model) else model.values()
    classes = {name for each in models for name in each.schema.categorical}
    env = open_predictors(args.predictors, categorical=sorted(classes), **options)
    # The map's own graph lacks the model's file, the grid's, and layers that the model ignores.
    inputs = Lineage.of(env, files=[args.model, args.like])
    inputs.refuse_as_target(Location.of(args.out).identity)
    suitability = predict(env, model, **given(args, "clamp", "check_units"))
    write(suitability, args.out, overwrite=args.overwrite)
    print(f"Wrote {args.out}")
