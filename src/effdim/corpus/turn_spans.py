"""Where each turn of a conversation lies in the text that a chat template made of it.

Templates trim, reorder and wrap what they are given. So the conversation is rendered once more
with a mark at both ends of all that was said, and the two texts are read side by side.
"""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise

from effdim.corpus.chats import Turn
from effdim.corpus.tokens import common_start
from effdim.errors import EffdimError

# A mark is made of digits, which no template escapes or changes: these, a piece's number, an edge.
_SIGN = "7391046528"
_MARK = re.compile(rf"{_SIGN}(\d{{7}})([012])")
_OPENS, _CLOSES, _ARGUMENTS = range(3)
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
CONTENT = "content"
REASONING = "reasoning"
CALL = "tool call"


@dataclass(frozen=True)
class Piece:
    """One thing that a turn says."""

    turn: int
    kind: str


@dataclass(frozen=True)
class _Mark:
    piece: int
    edge: int
    after: str  # the text up to the next mark


class MarkedChat:
    """A conversation with its marks, to be rendered."""

    def __init__(self, turns: list[Turn]) -> None:
        self.pieces: list[Piece] = []
        self.turns = [self._turn(number, turn) for number, turn in enumerate(turns)]

    def left_out(self, rendered: str) -> list[Piece]:
        found = {int(match[1]) for match in _MARK.finditer(rendered)}
        return [piece for number, piece in enumerate(self.pieces) if number not in found]

    def spans(
        self, rendered: str, text: str, specials: Iterable[str], header: Callable[[], str]
    ) -> dict[int, tuple[int, int]]:
        """Each turn's start and end in `text`, given `rendered`, the marked turns' text.

        `specials` spells the special tokens, and `header` gives what leads to a plain answer.
        """
        atoms = _Atoms(specials)
        before, marks = _marks_in(rendered)
        groups = self._by_turn(marks)
        spans: dict[int, tuple[int, int]] = {}
        cursor = common_start(before, text)
        for index, (turn, own) in enumerate(groups):
            if own[-1].edge == _OPENS:  # the template cut the content short
                raise _unclear(turn)
            start = cursor
            if self._has_syntax_before(own[0]):
                written = before[atoms.end_of(header(), before) :]
                start -= len(written) if text.endswith(written, 0, cursor) else 0
            said_to = _past_what_was_said(own, text, cursor)
            ends_in_call = self.pieces[own[-1].piece].kind == CALL
            before = own[-1].after
            is_last = index == len(groups) - 1
            at = len(text) - len(before) if is_last else text.find(before, said_to or cursor)
            is_found = at >= cursor and text.startswith(before, at)
            if is_found and (ends_in_call or not text[said_to or at : at].strip()):
                cursor = at + len(before)
            elif said_to is not None and not ends_in_call:  # the marks changed what follows
                at = said_to
                cursor = at + common_start(before, text[at : at + len(before)])
            else:
                raise _unclear(turn)
            end = at + atoms.first_special(before, is_last) if ends_in_call else at
            spans[turn] = (spans.get(turn, (start,))[0], end)
        return spans

    def _has_syntax_before(self, first: _Mark) -> bool:
        """Such as `<think>` or `{"name": "`, which the template writes and the assistant says."""
        piece = self.pieces[first.piece]
        is_plain = piece.kind == CONTENT and first.edge == _OPENS
        return not is_plain and self.turns[piece.turn]["role"] == "assistant"

    def _by_turn(self, marks: list[_Mark]) -> list[tuple[int, list[_Mark]]]:
        groups: list[tuple[int, list[_Mark]]] = []
        for mark in marks:
            turn = self.pieces[mark.piece].turn
            if not groups or groups[-1][0] != turn:
                groups.append((turn, []))
            groups[-1][1].append(mark)
        return groups

    def _turn(self, number: int, turn: Turn) -> Turn:
        turn = dict(turn)
        if isinstance(turn.get("content"), list):
            turn["content"] = [self._part(number, part) for part in turn["content"]]
        elif "content" in turn:
            turn["content"] = self._text(number, CONTENT, turn["content"])
        # The names of the reasoning are one piece, since a template reads any one of them.
        keys = [key for key in _REASONING_KEYS if isinstance(turn.get(key), str)]
        if keys:
            turn |= dict.fromkeys(keys, self._text(number, REASONING, turn[keys[0]]))
        if isinstance(turn.get("tool_calls"), list):
            turn["tool_calls"] = [self._call(number, call) for call in turn["tool_calls"]]
        return turn

    def _part(self, number: int, part: Turn) -> Turn:
        key = part["type"]
        return part | {key: self._text(number, CONTENT if key == "text" else REASONING, part[key])}

    def _call(self, number: int, call: Turn) -> Turn:
        function = dict(call.get("function", call))
        function["name"] = self._text(number, CALL, str(function["name"]))
        arguments = function.get("arguments")
        if arguments and arguments != "{}":
            # A number, so that no closing quote comes between the mark and the call's end.
            stand_in = {"x": int(self._mark(_ARGUMENTS))}
            function["arguments"] = json.dumps(stand_in) if isinstance(arguments, str) else stand_in
        return call | {"function": function} if "function" in call else function

    def _text(self, number: int, kind: str, text: str) -> str:
        if not text.strip():
            return text
        self.pieces.append(Piece(number, kind))
        return self._mark(_OPENS) + text.strip() + self._mark(_CLOSES)

    def _mark(self, edge: int) -> str:
        return f"{_SIGN}{len(self.pieces) - 1:07}{edge}"


def header_in(render: Callable[[list[Turn]], str]) -> str:
    """What a template puts between a question and a plain answer."""
    turns = [{"role": role, "content": "a"} for role in ("user", "assistant", "user")]
    _, marks = _marks_in(render(MarkedChat(turns).turns))
    return next((x.after for x in marks if (x.piece, x.edge) == (0, _CLOSES)), "")


def _unclear(turn: int) -> EffdimError:
    return EffdimError(
        f"The chat template rewrites turn {turn + 1}, so that its tokens cannot be told from the "
        "template's.\nMend or remove it, or give the templated ids as a column of input_ids."
    )


def _marks_in(rendered: str) -> tuple[str, list[_Mark]]:
    """The text before the first mark, and the marks."""
    first, *rest = _MARK.split(rendered)
    marks: list[_Mark] = []
    seen = set()
    for piece, edge, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        if (piece, edge) in seen:  # a template may repeat a call's name over its result
            marks[-1] = _Mark(marks[-1].piece, marks[-1].edge, marks[-1].after + after)
        else:
            seen.add((piece, edge))
            marks.append(_Mark(int(piece), int(edge), after))
    return first, marks


def _past_what_was_said(marks: list[_Mark], text: str, cursor: int) -> int | None:
    """Where in `text` the last words between these marks end. None if the template rewrote them."""
    for mark, following in pairwise(marks):
        if (mark.edge, following.edge) == (_OPENS, _CLOSES):
            at = text.find(mark.after, cursor)
            if at < 0:
                return None
            cursor = at + len(mark.after)
    return cursor


class _Atoms:
    """A template's own text, as special tokens, words and single signs."""

    def __init__(self, specials: Iterable[str]) -> None:
        self._specials = set(specials) - {""}
        longest_first = sorted(self._specials, key=len, reverse=True)
        self._pattern = re.compile("|".join([*map(re.escape, longest_first), r"\w+|\W"]))

    def first_special(self, text: str, is_last: bool) -> int:
        """Where the syntax that closes a call gives way to the end of the turn."""
        starts = (x.start() for x in self._pattern.finditer(text) if x[0] in self._specials)
        return next(starts, len(text) if is_last else len(text.partition("\n")[0]))

    def end_of(self, header: str, text: str) -> int:
        """Where the longest stretch of `header` ends in `text`, or else its last special token."""
        # Backwards, so that of equal stretches the last is found.
        atoms = self._pattern.findall(text)[::-1]
        wanted = self._pattern.findall(header)[::-1]
        match = SequenceMatcher(None, atoms, wanted, autojunk=False).find_longest_match()
        if any(len(atom) > 1 for atom in atoms[match.a : match.a + match.size]):
            last = match.a
        else:
            last = next((at for at, atom in enumerate(atoms) if atom in self._specials), 0)
        return sum(map(len, atoms[last:]))
