"""Checks of one setting's value, each with its message."""

from numbers import Integral

from effdim.errors import EffdimError


def check_choice(key: str, value: object, *choices: str) -> None:
    if value not in choices:
        raise EffdimError(f"{key} must be one of {', '.join(choices)}; got {value!r}.")


def check_at_least(key: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise EffdimError(f"{key} must be a whole number, {least} or more; got {value!r}.")


def check_switch(key: str, value: object) -> None:
    if not isinstance(value, bool):
        raise EffdimError(f"{key} must be true or false; got {value!r}.")


def check_filled(key: str, value: object, meaning: str) -> None:
    if not isinstance(value, str) or not value.strip():
        raise EffdimError(f"{key} must be {meaning}; got {value!r}.")


def check_distinct_list(key: str, value: object, example: str) -> None:
    if not isinstance(value, list) or not value or len(set(map(str, value))) < len(value):
        raise EffdimError(
            f"{key} must be a list without repeats, such as {example}; got {value!r}."
        )
