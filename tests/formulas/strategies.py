"""Hypothesis strategies for text in, or nearly in, the grammar."""

from hypothesis import strategies as st

ATOMS = ["x", "z", "g", "h", "b", "d", "y", "`x`", ".", "0", "1", "2", "0.5", "1e308", "1e999", "'a'", "NA", "TRUE"]
OPERATORS = ["+", "+", "-", "*", ":", "/", "^", "%in%", "%%", "%/%", "==", "<", ">=", "&", "|", "~"]
FUNCTIONS = ["", "I", "log", "exp", "sqrt", "round", "pmin", "ifelse", "is.na", "year", "hour", "c", "offset", "cbind"]
BASES = ["poly", "bs", "ns", "cut", "factor", "relevel", "gaussian", "sigmoid", "hat", "fourier", "bins", "pca"]
FIELDS = ["df", "degree", "knots", "count", "breaks", "ref", "period", "centers", "width", "right", "name", "raw"]


def _larger(inner):
    argument = st.one_of(inner, inner, st.builds("{} = {}".format, st.sampled_from(FIELDS), inner))
    arguments = st.lists(argument, max_size=3).map(", ".join)
    return st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from(OPERATORS), inner),
        st.builds("{}({})".format, st.sampled_from([*FUNCTIONS, "-", "!"]), inner),
        st.builds("{}({})".format, st.sampled_from(FUNCTIONS + BASES), arguments),
        st.builds("{}({}, {})".format, st.sampled_from(BASES), st.sampled_from(["x", "g", "d"]), arguments),
    )


_grammatical = st.recursive(st.sampled_from(ATOMS), _larger, max_leaves=8)
_jumbled = st.lists(st.sampled_from([*ATOMS, *OPERATORS, *FUNCTIONS, *"()[],=`'\"\\ "]), max_size=12).map("".join)
expressions = st.one_of(_grammatical, _grammatical, _grammatical, _jumbled, st.text(max_size=12))
formulas = st.builds("{} ~ {}".format, st.one_of(st.just("y"), st.just("y"), st.just("y"), expressions), expressions)
