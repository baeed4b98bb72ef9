"""Matches a call's arguments to parameters."""

from collections.abc import Sequence

from caju_dsl.grammar import nodes as syntax

from ..diagnostics import Mistake, did_you_mean


def bind(
    name: str, arguments: Sequence[syntax.Argument], required: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, syntax.Expression]:
    """Match the arguments of a function that takes no `where`, scope or `by`."""
    for argument in arguments:
        if argument.where or argument.scopes or argument.by:
            fix = "`where`, `per`, `on`, `over` and `by` belong in a reducer, such as mean(...), or in a kernel's call"
            raise Mistake("type", f"`{name}` takes plain arguments", fix, argument.span)
    bound = match_arguments(name, arguments, [*required, *optional], [*required, *optional], required)
    return {parameter: argument.value for parameter, argument in bound.items()}


def match_arguments(
    name: str,
    arguments: Sequence[syntax.Argument],
    positional: Sequence[str],
    keywords: Sequence[str] | None,
    required: Sequence[str],
) -> dict[str, syntax.Argument]:
    """Arguments by parameter. With `keywords` None, any keyword is taken."""
    usage = f"it takes {', '.join(keywords or positional) or 'nothing'}"
    usage = "name each further argument, as in a = x" if keywords is None else usage
    bound: dict[str, syntax.Argument] = {}
    for index, argument in enumerate(arguments):
        if argument.keyword:
            parameter = argument.keyword.text
            if keywords is not None and parameter not in keywords:
                fix = did_you_mean(parameter, keywords, usage)
                raise Mistake("unknown-name", f"`{name}` has no parameter `{parameter}`", fix, argument.keyword.span)
        elif index < len(positional) and not any(earlier.keyword for earlier in arguments[:index]):
            parameter = positional[index]
        else:
            raise Mistake("type", f"`{name}` takes no unnamed argument here", usage, argument.span)
        if parameter in bound:
            raise Mistake("type", f"`{name}` is given `{parameter}` twice", "remove one", argument.span)
        bound[parameter] = argument
    if lacking := [parameter for parameter in required if parameter not in bound]:
        raise Mistake("type", f"`{name}` needs `{lacking[0]}`", usage)
    return bound
