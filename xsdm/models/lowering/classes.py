"""Which of a fitted estimator's inputs were text or pandas categories, and their classes."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from typing import TYPE_CHECKING

from sklearn.base import BaseEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from xsdm.models.lowering.opaque import booster_of

if TYPE_CHECKING:
    from lightgbm import Booster

Classes = Sequence[float | str]


def _parts(holder: object) -> Iterator[BaseEstimator]:
    """The estimators directly within another."""
    is_listed = isinstance(holder, list | tuple)
    for value in holder if isinstance(holder, list | tuple) else vars(holder).values():
        # CalibratedClassifierCV keeps its estimators in plain objects.
        if isinstance(value, BaseEstimator):
            yield value
        elif isinstance(value, list | tuple) or (is_listed and hasattr(value, "predict_proba")):
            yield from _parts(value)


def text_labels(estimator: BaseEstimator, names: Sequence[str] = ()) -> dict[str, list[str]]:
    """By column name, the texts known to the encoders that receive that column unchanged."""
    names = list(getattr(estimator, "feature_names_in_", names))
    found = []
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps:
            if isinstance(step, BaseEstimator):
                found.append(text_labels(step, names))
                if not isinstance(step, SimpleImputer):
                    break
    elif len(names) == len(getattr(estimator, "categories_", ())) > 0:
        for name, classes in zip(names, estimator.categories_, strict=True):
            found.append({name: [str(each) for each in classes if isinstance(each, str)]})
    else:
        found = [text_labels(part) for part in _parts(estimator)]
    merged: dict[str, list[str]] = {}
    for labels in found:
        for name, texts in labels.items():
            merged[name] = sorted({*merged.get(name, ()), *texts})
    return {name: texts for name, texts in merged.items() if texts}


def pandas_categories(estimator: BaseEstimator) -> dict[str, Classes]:
    """By LightGBM's name for the column, the categories whose codes it was trained on."""
    booster = booster_of(estimator)
    if booster is None:
        parts = (pandas_categories(part) for part in _parts(estimator))
        return {name: classes for part in parts for name, classes in part.items()}
    listed = booster.pandas_categorical or []
    names = booster.feature_name()
    columns = _category_columns(booster, listed) if listed else ()
    return {names[column]: classes for column, classes in zip(columns, listed, strict=True)}


def _category_columns(booster: "Booster", listed: Sequence[Classes]) -> tuple[int, ...]:
    """LightGBM keeps the categories in order, but not their columns: find those that held codes."""
    text = booster.model_to_string(num_iteration=1)
    ranges = re.findall(r"\nfeature_infos=(.*)", text)[0].split()
    evidence = [[_evidence(each, classes) for each in ranges] for classes in listed]
    best: dict[int, tuple[int, list[tuple[int, ...]]]] = {-1: (0, [()])}
    for scores in evidence:
        # For each column that could hold this list: the best choices for the lists before it.
        options: dict[int, list[tuple[int, tuple[int, ...]]]] = {}
        for (last, (total, choices)), (column, score) in product(best.items(), enumerate(scores)):
            if score and column > last:
                options.setdefault(column, []).extend(
                    (total + score, (*c, column)) for c in choices
                )
        best = {column: _best_two(each) for column, each in options.items()}
    _, choices = _best_two([(total, c) for total, each in best.values() for c in each])
    if len(choices) != 1:
        raise ValueError(
            "Cannot tell which columns of this LightGBM model were pandas categories. Fit it with "
            "integer codes, and name those columns in categorical_feature."
        )
    return choices[0]


def _best_two(options: list[tuple[int, tuple[int, ...]]]) -> tuple[int, list[tuple[int, ...]]]:
    """The highest score and the choices that reach it; two are enough to show a tie."""
    top = max((score for score, _ in options), default=0)
    return top, [choice for score, choice in options if score == top][:2]


def _evidence(training_range: str, classes: Classes) -> int:
    """How much a column looks like the codes of these classes; 0 if it cannot be."""
    if training_range == "none":
        return 1
    values = [float(value) for value in training_range.strip("[]").split(":")]
    is_split_by_class = not training_range.startswith("[")
    lowest = -1 if is_split_by_class else 0
    if not all(value.is_integer() and lowest <= value < len(classes) for value in values):
        return 0
    if not is_split_by_class and max(values) == 1 and len(classes) > 2:
        return 1  # More likely an indicator, or a proportion.
    # A wrong guess of text is refused later, and one of classes that equal their codes is harmless.
    is_safe = isinstance(classes[0], str) or list(classes) == list(range(len(classes)))
    return 3 if is_split_by_class and is_safe else 2
