"""Marks the functions of the Python API."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from ctk.common.errors import UsageError, suggest

Function = TypeVar("Function", bound=Callable[..., Any])


def public(**spellings: str) -> Callable[[Function], Function]:
    """Make a wrong keyword a UsageError, as a wrong option is.

    `spellings` are for keywords that differ from the command's option: `all="everything"`.
    """

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def checked(*arguments: Any, **given: Any) -> Any:
            keywords = {spellings.get(name, name): value for name, value in given.items()}
            if len(keywords) < len(given):
                option = next(name for name in spellings if {name, spellings[name]} <= set(given))
                raise UsageError(f"'{option}' and '{spellings[option]}' are the same option.")
            _check_keywords(function, keywords, spellings)
            return function(*arguments, **keywords)

        return cast(Function, checked)

    return decorate


def _check_keywords(
    function: Callable[..., Any], keywords: Iterable[str], spellings: Iterable[str]
) -> None:
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return  # the function checks its `**options` itself
    for name in keywords:
        if name not in parameters:
            cause = f"ctk.{function.__name__}() has no option '{name}'."
            raise UsageError(cause, suggest(name, [*parameters, *spellings]))
