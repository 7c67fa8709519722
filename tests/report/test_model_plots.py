"""What a plot is asked for reaches the numbers that it draws."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from xsdm import explain
from xsdm.report.model_plots import draw_importance


def test_importance_is_drawn_from_the_table_given(model):
    table = pd.DataFrame({"importance": [0.3, 0.1], "sd": [0.0, 0.0]}, ["soil", "rainfall"])
    ax = draw_importance(Figure().add_subplot(), model, table)
    assert [bar.get_width() for bar in ax.patches] == [0.1, 0.3]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["rainfall (mm)", "soil"]


def test_importance_takes_the_options_of_its_table(model):
    options = {
        "table": model.training.table[::2],
        "observed": model.training.y[::2],
        "metric": "tss",
        "repeats": 2,
        "random_state": 4,
    }
    ax = model.plot.importance(**options)
    expected = explain.permutation_importance(model, **options)["importance"]
    assert [bar.get_width() for bar in ax.patches] == expected.tolist()[::-1]
    assert ax.get_xlabel() == "Loss of TSS when shuffled"


def test_responses_take_the_options_of_their_curves(model):
    (ax,) = model.plot.response(["rainfall"], points=6, method="mean")
    expected = explain.partial_dependence(model, "rainfall", points=6, method="mean")
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), expected)


def test_maps_take_the_options_of_plot_map(env, model, presences):
    figure = Figure()
    ax = model.plot.novelty(points=presences, figure=figure, title="Novel", cmap="magma")
    assert (ax.figure, ax.get_title(), ax.images[0].cmap.name) == (figure, "Novel", "magma")
    assert len(ax.collections[0].get_offsets()) == len(presences)
    own = Figure().add_subplot()
    assert model.plot.range_change(env, ax=own) is own
