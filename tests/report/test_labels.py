"""Labels in a sweep's figures stay apart and on the page, however long a key's values are."""

from itertools import combinations, product

import pandas
import pytest
from matplotlib.figure import Figure

from graphmech.measurements.accuracy import Accuracy
from graphmech.measurements.blocks import Panel, Picture, Series
from graphmech.measurements.mechanism import Mechanism
from graphmech.report.charts import draw
from graphmech.report.comparisons import Comparison
from graphmech.report.sweep_pictures import metric_picture, pooled_curves, short_labels
from tests.support import mostly_slow

FOLDERS = [f"/home/lab/graphs/outputs/2025-03-0{day}_10-15-42_123456" for day in range(1, 5)]
SETTINGS = [
    f"data.edge_drop=0.{n} model.mlp_ratio={n} task.test_hops=[2, 3] train.steps=1200"
    for n in range(5)
]


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        (["runs/wide/0", "runs/wider/0"], ["wide/0", "wider/0"]),
        (["/runs/a", "/runs/a/b"], ["a", "a/b"]),
        (["0.45", "0.46"], ["0.45", "0.46"]),
    ],
)
def test_only_whole_shared_folders_are_dropped(values, labels):
    assert short_labels(pandas.Series(values)).tolist() == labels


SWEPT = [
    {"setting": FOLDERS},
    {"setting": SETTINGS},
    {"model.d_model": [str(16 * n) for n in range(1, 17)]},
    {"graph.file": FOLDERS[:2], "setting": SETTINGS, "init_from": FOLDERS[2:]},
]


@pytest.mark.parametrize(
    "swept",
    mostly_slow(SWEPT, SWEPT[0]),
)
def test_long_or_many_values_fit(swept, tmp_path, monkeypatch):
    drawings, save = [], Figure.savefig

    def kept(drawing, *args, **kwargs):
        save(drawing, *args, **kwargs)
        drawing.draw_without_rendering()
        drawings.append(drawing)

    monkeypatch.setattr(Figure, "savefig", kept)
    metrics = {"accuracy/task": 0.5, "mechanism/kept_alone": 0.9, "mechanism/merge_layer": 2}
    done = pandas.DataFrame(product(*swept.values()), columns=list(swept)).apply(short_labels)
    names = [", ".join(f"{k}={v}" for k, v in row.items()) for row in done.to_dict("records")]
    done = done.assign(**metrics, job=names)
    curve = Picture("curve", "", [Panel("", [Series("", [1, 2], [0.4, 0.5])])])
    for picture in (
        metric_picture(Comparison(done, list(swept), Accuracy.metrics[0])),
        metric_picture(Comparison(done, list(swept), Mechanism.metrics[1])),
        pooled_curves(done, list(swept), dict.fromkeys(names, curve)),
    ):
        draw(picture, tmp_path / "picture.png")
    assert len(drawings) == 3
    for drawing in drawings:
        page = drawing.bbox_inches.padded(0.01)
        assert all(page.contains(*corner) for corner in drawing.get_tightbbox().corners())
        for axes in drawing.axes:
            assert axes.bbox.width / drawing.dpi > 2
            boxes = [label.get_window_extent() for label in axes.get_xticklabels()]
            assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_a_panel_may_hold_only_a_control(tmp_path):
    chance = Series("Chance", [0, 1], [0.5, 0.5], "control")
    draw(Picture("chance", "", [Panel("", [chance])]), tmp_path / "chance.png")
    assert (tmp_path / "chance.png").exists()
