import io
import json

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.image import imread

from selfknow.eval import plots
from selfknow.eval.metrics import reliability_bins

pytestmark = pytest.mark.filterwarnings("error")


def pixels_of(png, colour):
    """The rows and columns at which an image has this colour."""
    return np.nonzero(np.abs(imread(io.BytesIO(png))[..., :3] - to_rgb(colour)).max(-1) < 0.01)


def test_stored_bins_are_drawn_where_they_belong():
    def height(label):
        bins = json.loads(json.dumps(reliability_bins([label] * 2, [0.2, 0.8])))
        return -pixels_of(plots.reliability_png({0: bins}), plots.line_style(0)[0])[0].mean()

    assert height(True) > height(False) + 400


def test_plotting_is_repeatable_and_leaves_the_settings_alone():
    before = matplotlib.rcParams.copy()
    assert plots.reliability_png({0: []}) == plots.reliability_png({0: []})
    assert dict.items(matplotlib.rcParams) == dict.items(before)


@pytest.mark.parametrize("values", [[0, 0], [1e20, 1e20], [1, 1 + 1e-15], [-1e30, 1]])
def test_histograms_take_constant_and_extreme_scores(values):
    png = plots.histogram_png(np.array([True, False]), np.array(values), probability=False)
    assert len(pixels_of(png, plots.RIGHT)[0]) > 100


def test_every_method_gets_a_style_of_its_own():
    assert len({plots.line_style(index) for index in range(24)}) == 24
