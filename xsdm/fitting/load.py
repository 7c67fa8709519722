"""Reading a model file, of one species or of many."""

from __future__ import annotations

from xsdm.arrays import Array
from xsdm.fitting.model import Model
from xsdm.fitting.model_archive import Document, read_archive
from xsdm.fitting.model_file import Contents, unpack, unpack_species
from xsdm.fitting.species import SpeciesModels
from xsdm.io.locations import PathLike, StorageOptions


def load(path: PathLike, *, storage_options: StorageOptions = None) -> Model | SpeciesModels:
    """Read a file that ``save`` wrote, in this or any earlier release. No code is run.

    Parameters
    ----------
    path
        A local path or a URL.
    storage_options
        For fsspec, such as the keys of an S3 bucket.

    Returns
    -------
    Model or SpeciesModels
        Whichever was saved. It predicts, explains and gives novelty as before.
    """
    return read_archive(path, storage_options, _build)


def _build(document: Document, arrays: dict[str, Array]) -> Model | SpeciesModels:
    if "species" not in document:
        return _model(unpack(document, arrays))
    species, failures = unpack_species(document, arrays)
    return SpeciesModels({name: _model(each) for name, each in species.items()}, failures)


def _model(contents: Contents) -> Model:
    fields = vars(contents).copy()
    validation = fields.pop("validation")
    return Model(**fields, threshold_rule=validation.rule, _validation=validation)
