from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import chisquare

from effdim import EffdimError
from effdim.corpus.controls import TOKEN_CONTROLS, control_window
from effdim.corpus.records import record_of
from effdim.corpus.sampling import cut_samples
from effdim.corpus.settings import DatasetSettings, SampleSettings
from effdim.corpus.window import Vocabulary

# Each number in the text is its own token, between the special tokens -1 and -2.
NUMBERS = Vocabulary(
    lambda text: list(map(int, text.split())), str, (-1,), (-2,), np.arange(500), 7777
)


def numbers(start, stop):
    return " ".join(map(str, range(start, stop)))


def cut(texts, pack=True, seed=0, vocabulary=NUMBERS, min_tokens=8, **sample):
    said = []
    dataset = DatasetSettings(pack=pack, min_tokens=min_tokens)
    settings = dataset, SampleSettings(**{"length": 12, "draw": "consecutive"} | sample)
    corpus = cut_samples(
        lambda: (record_of(x) for x in texts), vocabulary, *settings, said.append, seed
    )
    samples = [[window.ids.tolist() for window in each] for each in corpus.samples]
    return samples, " ".join(said + corpus.notes)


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


def test_unknown_tokens_are_pointed_out():
    warnings = cut(["7777 " * 100])[1]
    assert "100% of the tokens are the unknown" in warnings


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
        (
            numbers(0, 50),
            {"pack": False, "min_tokens": 11},
            "room for 10 .* lower dataset.min_tokens=11",
        ),
        (numbers(0, 50), {"length": 99, "pool": 2}, "50 tokens, too few for .*length=99"),
        (numbers(0, 50), {"length": 99, "draw": "random"}, "50 tokens, too few for .*length=99"),
        (numbers(0, 50), {"length": 99, "positions": [60, 70]}, "positions starts after them"),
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


def test_a_count_beyond_any_text_takes_all_of_it():
    for draw in ("consecutive", "random"):
        assert len(cut([numbers(0, 59)], count=10**19, draw=draw)[0]) == 5
    with pytest.raises(EffdimError, match="past the end"):
        cut([numbers(0, 59)], offset=10**19)


def test_min_tokens_lets_short_records_in():
    assert cut(["1", "2 3", "4 5 6"], pack=False, min_tokens=2, pool=2)[0] == [
        [framed(2, 4), framed(4, 7)]
    ]


@pytest.mark.parametrize("pack", [True, False])
def test_auto_draws_at_random_unless_it_takes_all_or_is_given_a_place(pack):
    records = [numbers(at, at + 10) for at in range(0, 200, 10)]

    def drawn(draw, **sample):
        return cut(records, pack, draw=draw, **sample)[0]

    for some in ({"count": 19}, {"count": 2, "pool": 3}):
        assert drawn("auto", **some) == drawn("random", **some) != drawn("consecutive", **some)
    places = [{"count": 2, "offset": 10}] + [{"count": 2, "stride": 30}] * pack
    for known in ({"count": 20}, {"count": 99}, {"pool": "all"}, {"pool": 3}, *places):
        assert drawn("auto", **known) == drawn("consecutive", **known)


def starts(texts, **settings):
    return [window[1] for sample in cut(texts, draw="random", **settings)[0] for window in sample]


@pytest.fixture
def no_text_is_small(monkeypatch):
    monkeypatch.setattr("effdim.corpus.drawing.SMALL_TEXT", 0)


@pytest.mark.parametrize("kind", ["text", "records", "ids"])
def test_a_draw_is_uniform_over_a_sorted_source(kind, no_text_is_small):
    # The second half takes twice the bytes for a token.
    rows = [list(range(at, at + 10)) for at in range(0, 20_000, 10)]
    wide = [" ".join(f"{x:0{5 if x < 10_000 else 11}}" for x in row) for row in rows]
    texts, settings = rows if kind == "ids" else wide, {"pack": kind != "records", "length": 102}
    drawn = [starts(texts, seed=seed, count=5, **settings) for seed in range(120)]
    assert chisquare(np.bincount(np.ravel(drawn) // 2000)).pvalue > 0.01
    assert starts(texts, count=12, **settings)[:5] == drawn[0] != drawn[1]


@pytest.mark.parametrize("count", [20, 195])
def test_drawn_windows_are_the_texts_own_tokens_without_overlap(count, no_text_is_small):
    samples, warnings = cut([numbers(0, 20_000)], draw="random", count=count, length=102)
    assert all(window == framed(window[1], window[1] + 100) for (window,) in samples)
    assert np.diff(sorted(window[1] for (window,) in samples)).min() >= 100
    assert len(samples) == count and not warnings


def test_a_draw_tokenises_little_of_a_large_text():
    sizes = []
    counting = replace(NUMBERS, encode=lambda text: sizes.append(len(text)) or NUMBERS.encode(text))
    assert len(set(starts([numbers(0, 1_000_000)], vocabulary=counting, length=66))) == 8
    assert sum(sizes) < 100_000  # of 6.9 million


def test_two_tokenizers_are_offered_the_same_records():
    records = [numbers(at, at + (9 if at % 500 == 0 else 5)) for at in range(0, 50_000, 10)]
    doubling = replace(NUMBERS, encode=lambda text: 2 * NUMBERS.encode(text))
    every = starts(records, pack=False, vocabulary=doubling, count=5000)
    # So many are too short that the source is read again.
    assert starts(records, pack=False, count=20) == [at for at in every if at % 500 == 0][:20]


def test_a_draw_does_not_favour_text_that_fills_its_blocks_better(no_text_is_small):
    # A block holds 3.3 windows of the first half, and 1.9 of the second.
    text = "0001 " * 200_000 + "0000002  " * 200_000
    drawn = [x for seed in range(12) for x in starts([text], seed=seed, count=100, length=102)]
    assert drawn.count(1) / len(drawn) == pytest.approx(0.5, abs=0.04)


def spaced(start, stop, bytes_per_token):
    return "".join(f"{number:<{bytes_per_token}}" for number in range(start, stop))


@pytest.mark.parametrize("bytes_per_token", [20, 90])
def test_a_draw_reaches_text_of_many_bytes_a_token(bytes_per_token, no_text_is_small):
    text = spaced(10_000, 50_000, 6) + spaced(50_000, 90_000, bytes_per_token)
    drawn = []
    for seed in range(12):
        samples, _ = cut([text], draw="random", seed=seed, count=25, length=52)
        assert all(window == framed(window[1], window[1] + 50) for (window,) in samples)
        firsts = [window[1] for (window,) in samples]
        assert len(firsts) == 25 and np.diff(sorted(firsts)).min() >= 50
        drawn += firsts
    assert chisquare(np.bincount((np.array(drawn) - 10_000) // 10_000)).pvalue > 0.01
    assert np.mean(np.array(drawn) >= 50_000) == pytest.approx(0.5, abs=0.08)


def test_a_text_of_very_few_tokens_for_its_size_still_fills_the_draw(no_text_is_small):
    assert len(set(starts([spaced(0, 5000, 700)], count=8, length=22))) == 8
