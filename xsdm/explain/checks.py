"""What every explanation needs of its model."""

from xsdm.fitting.model import Model


def check_model(model: object) -> None:
    if not isinstance(model, Model):
        raise TypeError(
            "An explanation needs one Model, which knows its training sites, not "
            f"{type(model).__name__}. Pass a classifier to fit as its model, and explain that."
        )
