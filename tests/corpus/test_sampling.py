import numpy as np
import pytest

from effdim import EffdimError
from effdim.corpus.controls import TOKEN_CONTROLS, control_window
from effdim.corpus.sampling import cut_samples
from effdim.corpus.settings import DatasetSettings, SampleSettings
from effdim.corpus.window import Vocabulary

# Each number in the text is its own token, between the special tokens -1 and -2.
NUMBERS = Vocabulary(
    lambda text: list(map(int, text.split())), str, (-1,), (-2,), np.arange(500), 7777
)


def numbers(start, stop):
    return " ".join(map(str, range(start, stop)))


def cut(texts, pack=True, **sample):
    warnings = []
    settings = DatasetSettings(pack=pack), SampleSettings(**{"length": 12} | sample)
    corpus = cut_samples(([text] for text in texts), NUMBERS, *settings, warnings.append)
    return [[window.ids.tolist() for window in each] for each in corpus.samples], " ".join(warnings)


def framed(start, stop):
    return [-1, *range(start, stop), -2]


def test_offset_pool_and_stride():
    samples, warnings = cut(
        [numbers(0, 50), numbers(50, 200)], offset=3, pool=2, stride=45, count=2
    )
    assert samples == [[framed(3, 13), framed(13, 23)], [framed(48, 58), framed(58, 68)]]
    assert not warnings


def test_a_shorter_text_gives_fewer_whole_samples_and_says_so():
    samples, warnings = cut([numbers(0, 59)], pool=2)
    assert [sample[0][1] for sample in samples] == [0, 20]
    assert "2 samples, not the 8" in warnings


def test_a_text_shorter_than_a_window_is_measured_whole():
    samples, warnings = cut([numbers(0, 6)])
    assert samples == [[framed(0, 6)]] and "shorter than a window" in warnings


def test_unpacked_records_are_cut_skipped_and_counted():
    records = [numbers(0, 30), numbers(0, 7), "", numbers(40, 48), numbers(50, 59)]
    samples, warnings = cut(records, pack=False, count=3)
    assert samples == [[framed(0, 10)], [framed(40, 48)], [framed(50, 59)]]
    assert "Skipped 1 record of under 8" in warnings and "sample.pool=1" in warnings
    assert cut(records, pack=False, offset=5, pool=2)[0] == [[framed(40, 48), framed(50, 59)]]


def test_repeats_and_unknown_tokens_are_pointed_out():
    warnings = cut(["7777 " * 100])[1]
    assert "100% of the tokens are the unknown" in warnings and "Only 1 of the 8" in warnings


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (" \n", {}, "empty"),
        (numbers(0, 50), {"offset": 60}, "offset=60 is past the end .* 50 tokens"),
        (numbers(0, 50), {"offset": 49}, "only 1 token"),
        (numbers(0, 50), {"pool": 6}, "5 windows, too few for sample.pool=6"),
        (numbers(0, 50), {"pool": 2, "stride": 19}, "overlap.* 20 or more"),
        (numbers(0, 50), {"length": 4}, "Raise it to 5"),
        (numbers(0, 5), {"pack": False}, "under 8 tokens"),
    ],
)
def test_too_little_text_is_an_error(text, settings, message):
    with pytest.raises(EffdimError, match=message):
        cut([text], **settings)


def control(kind, seed=0, body=range(100, 130)):
    return control_window(NUMBERS.window(list(body)), kind, seed, NUMBERS.ordinary, 4).ids.tolist()


@pytest.mark.parametrize("kind", TOKEN_CONTROLS)
def test_controls_keep_special_tokens_and_depend_on_seed_and_window_alone(kind):
    ids = control(kind)
    assert (ids[0], ids[-1], len(ids)) == (-1, -2, 32) and ids != framed(100, 130)
    assert ids == control(kind)
    assert (ids == control(kind, seed=1)) == (kind == "reversed")


def test_what_each_control_does():
    assert sorted(control("shuffled")[1:-1]) == list(range(100, 130))
    assert [id - 1 for id in control("shuffled", body=range(101, 131))[1:-1]] != control(
        "shuffled"
    )[1:-1]
    assert control("reversed")[1:-1] == list(range(129, 99, -1))
    blocks = control("block")[1:-1]
    assert sorted(blocks) == list(range(100, 130))
    assert all(blocks[at - 1] == id - 1 for at, id in enumerate(blocks) if id % 4)
    assert set(control("random_tokens", body=range(9000))[1:-1]) == set(range(500))
