import numpy as np
import pytest

from warpyard.arrange import Tensor
from warpyard.arrange.debugging import simulate_arrangement
from warpyard.arrange.visualization import visualize, visualize_arrangement
from warpyard.core import WarpyardError


def arrangement(x, scale, out):
    return x.tile((1, 2)).tile((1, -1)), scale, out


def tensors():
    return Tensor(shape=(2, 3)), Tensor(0), Tensor(shape=(2,))


def test_simulation_shows_what_each_program_sees():
    torch = pytest.importorskip("torch")
    sources, targets = simulate_arrangement(arrangement, tensors())
    assert [each.tolist() for each in sources] == [[[0, 1, 2], [3, 4, 5]], 0, [0, 1]]
    assert targets[0].shape == (2, 1, 2, 1, 2) and targets[0].dtype == torch.int64
    assert [each.flatten().tolist() for each in targets] == [[0, 1, 2, -1, 3, 4, 5, -1], [0], [0, 1]]


def coloured(panel):
    return [tuple(face[:3]) != (1, 1, 1) for face in panel.collections[0].get_facecolors()]


def test_a_picture_numbers_the_live_cells(tmp_path):
    image = pytest.importorskip("matplotlib.image")
    path = tmp_path / "mes tuiles é.png"
    (panel,) = visualize(Tensor(shape=(2, 3)).tile((2, 2)), "red", path).axes
    places = {text.get_text(): text.get_position() for text in panel.texts}
    assert sorted(places, key=lambda label: places[label][::-1]) == list("012345")
    assert coloured(panel) == [True, True, True, True, True, False, True, False]
    assert (np.ptp(image.imread(path)[..., :3], axis=2) > 0.5).mean() > 0.3


def test_the_default_colour_advances(tmp_path):
    pytest.importorskip("matplotlib")
    figures = [visualize(Tensor(shape=(2,)), save_path=tmp_path / "a.svg") for _ in range(2)]
    assert len({tuple(each.axes[0].collections[0].get_facecolors()[0]) for each in figures}) == 2


def test_a_picture_of_one_program(tmp_path):
    pytest.importorskip("matplotlib")
    figure = visualize_arrangement(arrangement, tensors(), program=1, save_path=tmp_path / "program.png")
    assert [coloured(panel) for panel in figure.axes] == [[False] * 3 + [True] * 3, [False, True]]


@pytest.mark.parametrize(
    "tensor, name, words",
    [(Tensor(1), "a.png", "symbolic"), (Tensor(shape=(999, 999)), "a.png", "cells"), (Tensor(0), "no/a.png", "write")],
)
def test_refusals(tensor, name, words, tmp_path):
    pytest.importorskip("matplotlib")
    with pytest.raises(WarpyardError, match=words):
        visualize(tensor, save_path=tmp_path / name)
