import numpy as np

import effdim
from effdim.console.summary import show_result
from effdim.runs.headlines import Estimate


def test_a_gap_that_rounds_to_nothing_keeps_its_sign():
    assert Estimate(-0.04, -0.74, 0.66).text(signed=True) == "-0.0 ±0.7"


def test_a_small_gap_keeps_its_sign(capsys):
    def with_rank(rank):
        return np.vstack([np.eye(rank, 32), -np.eye(rank, 32)] * (60 // rank))

    real = {"h": [with_rank(5), 2 * with_rank(5)]}
    control = {"h": [with_rank(5), with_rank(6)]}
    show_result(effdim.from_states(real, control=control))
    assert "-0.5 ±6" in "".join(capsys.readouterr())
