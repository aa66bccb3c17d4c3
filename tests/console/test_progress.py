import re

import pytest

from effdim.console import terminal


@pytest.mark.parametrize(
    ("done", "total", "line"),
    [
        (4, 8000, r"windows: 4 of 8,000, about \d+ s left"),
        (8, 8, "windows: 8 of 8"),
        (4, None, "windows: 4 so far"),
    ],
)
def test_a_logged_line_gives_the_total_and_the_time_left_where_known(
    monkeypatch, capsys, done, total, line
):
    monkeypatch.setattr(terminal, "LOG_EVERY_SECONDS", -1)
    with terminal.progress_bar(live=False) as progress:
        for step in range(done + 1):
            progress("windows", step, total)
    assert re.fullmatch(line, capsys.readouterr().err.splitlines()[-1])
