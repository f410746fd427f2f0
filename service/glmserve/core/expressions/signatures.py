"""Every function of the grammar, with the names of its arguments, which are R's."""

from glmserve.core.errors import listing, quote, suggestion
from glmserve.core.expressions.functions import NUMERIC
from glmserve.core.expressions.syntax import Call, Tree

# Learned from the training rows, and written into the expression before it is evaluated.
SUMMARIES = {
    **dict.fromkeys(("mean", "median", "sd", "var", "min", "max"), "x na.rm="),
    "quantile": "x probs? na.rm=",
    "scale": "x center? scale?",
}
LISTS = {"c": "...", "seq": "from to? by? length.out?"}

# A question mark follows an argument that may be left out, and an equals sign one that also needs its name.
# Dots stand for any number of unnamed ones.
SIGNATURES = {
    **dict.fromkeys(NUMERIC, "x"),
    "log": "x base?",
    "round": "x digits?",
    "pmin": "x y",
    "pmax": "x y",
    "ifelse": "test yes no",
    **dict.fromkeys(("I", "is_missing", "as.numeric", "as.integer", "as.logical", "as.character", "as.Date"), "x"),
    "factor": "x levels? labels? ordered?",
    "ordered": "x levels? labels?",
    "cut": "x breaks labels? include.lowest? right? dig.lab= ordered_result=",
    "interaction": "... drop= sep=",
    **SUMMARIES,
    **LISTS,
}
_SYNONYMS = {"ceil": "ceiling", "ln": "log", "is.na": "is_missing", "isoweek": "week", "as.double": "as.numeric"}
_SYNONYMS |= {"as.factor": "factor", "as.ordered": "ordered"}


def function_of(call: Call) -> str:
    """Of two values, `min` and `max` work row by row."""
    if call.function in ("min", "max") and len(call.arguments) > 1:
        return f"p{call.function}"
    return _SYNONYMS.get(call.function, call.function)


def is_call(node: Tree, *functions: str) -> bool:
    return isinstance(node, Call) and function_of(node) in functions


def bound(call: Call) -> dict[str, Tree]:
    """A call's arguments by name, in the order of its signature. Those that dots stand for are left out."""
    if (name := function_of(call)) not in SIGNATURES:
        known = suggestion(name, sorted(SIGNATURES), most=len(SIGNATURES))
        raise call.mistake(f"{quote(name)} is not one of the functions that an expression may use. {known}")
    words = SIGNATURES[name].split()
    names, given = [word.rstrip("?=") for word in words if word != "..."], dict(call.options)
    if name == "seq" and "length" in given:  # R completes the name
        given["length.out"] = given.pop("length")
    for option in given:
        if option not in names:
            raise call.mistake(f"{call.function}() has no argument {quote(option)}. {suggestion(option, names)}")
    unnamed = () if "..." in words else call.arguments
    free, needed = (
        [own for own in names if own not in given and f"{own}=" not in words],
        [word for word in words if word[-1] not in "?=."],
    )
    given |= zip(free, unnamed, strict=False)
    if len(unnamed) > len(free) or not given.keys() >= {*needed}:
        usual = [own for own in names if f"{own}=" not in words]
        counts = str(len(usual)) if len(usual) == len(needed) else f"{len(needed)} to {len(usual)}"
        raise call.mistake(f"{call.function}() takes {counts} argument(s): {listing(usual)}.")
    return {own: given[own] for own in names if own in given}
