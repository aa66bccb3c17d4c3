"""How a setting is declared: one field, from which its checks, help and keyword all follow."""

import copy
import re
import typing
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, fields, is_dataclass, replace
from numbers import Real
from typing import Any

from effdim.errors import EffdimError
from effdim.messages.checks import check_at_least, check_choice

UNCHANGED: Any = object()
_LAST_PART = "the key's last part"


@dataclass(frozen=True)
class Setting:
    default: Any
    meaning: str  # in Markdown, for the manual
    keyword: str | None = _LAST_PART  # in Python; None if it has none
    choices: Collection[str] = ()  # of the value, or of each in a list
    least: int = 0  # of a whole number
    example: str = ""  # of a list, as it is typed
    may_be_blank: bool = False
    must_be: tuple[str, Callable[[Any], Any]] | None = None  # in words, and as a test
    affects_result: bool = True  # false if it only names a run, or says where work is done
    in_a_task: Any = UNCHANGED  # the default there
    needs: tuple[str, ...] = ()  # the choices, such as "ablation=skip", of which one must be made
    # Filled in from its place:
    key: str = ""
    type: Any = None

    @property
    def kind(self) -> Any:
        """Its type, without None and without that of a list's items."""
        kind = typing.get_args(self.type)[0] if self.is_optional else self.type
        return typing.get_origin(kind) or kind

    @property
    def is_optional(self) -> bool:
        return type(None) in typing.get_args(self.type)

    @property
    def plain_meaning(self) -> str:
        return re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", self.meaning).replace("`", "")

    def check(self, value: Any, chosen: set[str]) -> None:
        """Check all that the declaration says of the value."""
        if value is None and self.is_optional:
            return
        if self.needs and value != self.default and chosen.isdisjoint(self.needs):
            raise EffdimError(f"{self.key} has no effect without {' or '.join(self.needs)}.")
        if self.kind is list:
            self._check_list(value)
        elif self.kind is dict:
            self._check_names(value)
        elif self.choices:
            check_choice(self.key, value, *self.choices)
        elif self.kind is int:
            check_at_least(self.key, value, self.least)
        elif self.kind is bool and not isinstance(value, bool):
            raise EffdimError(f"{self.key} must be true or false; got {value!r}.")
        elif self.kind is str and not (
            isinstance(value, str) and (self.may_be_blank or value.strip())
        ):
            raise EffdimError(f"{self.key} must be some text; got {value!r}.")
        if self.must_be and not self.must_be[1](value):
            raise EffdimError(f"{self.key} must be {self.must_be[0]}; got {value!r}.")

    def _check_names(self, value: Any) -> None:
        if not isinstance(value, dict) or not all(
            re.fullmatch(r"[^\W\d][\w-]*", str(name)) and isinstance(each, str | Real | None)
            for name, each in value.items()
        ):
            raise EffdimError(
                f"Each of {self.key} needs a name of one word, and one number or text, as in "
                f"+{self.key}.lr=0.001; got {value!r}."
            )

    def _check_list(self, value: Any) -> None:
        is_list = isinstance(value, list) and (value or self.default == [])
        if not is_list or len(set(map(str, value))) < len(value):
            raise EffdimError(
                f"{self.key} must be a list without repeats, such as {self.example}; got {value!r}."
            )
        for each in value:
            if self.choices:
                check_choice(f"Each of {self.key}", each, *self.choices)
            elif list[int] in (self.type, *typing.get_args(self.type)):
                check_at_least(f"Each of {self.key}", each, self.least)


def setting(default: Any, meaning: str, **more: Any) -> Any:
    """Return a dataclass's field. `more` are the other fields of `Setting`."""
    metadata = {"setting": Setting(default, meaning, **more)}
    if isinstance(default, list | dict):
        return field(default_factory=lambda: copy.copy(default), metadata=metadata)
    return field(default=default, metadata=metadata)


def declared_in(group: Any, prefix: str = "") -> Iterator[Setting]:
    """Yield the settings of a dataclass and of those in it, with their dotted keys."""
    for each in fields(group):
        if is_dataclass(each.type):
            yield from declared_in(each.type, f"{prefix}{each.name}.")
            continue
        declared = each.metadata["setting"]
        keyword = each.name if declared.keyword == _LAST_PART else declared.keyword
        yield replace(declared, key=prefix + each.name, type=each.type, keyword=keyword)
