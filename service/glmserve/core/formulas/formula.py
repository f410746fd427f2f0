"""The algebra of terms: R's meaning for `+ - : * / ^ . %in%`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from glmserve.core.bases.base import Part, Spec
from glmserve.core.bases.linear import ExpressionSpec
from glmserve.core.bases.registry import MOST_PARTS, AnySpec, GroupedSpec, InteractionSpec
from glmserve.core.errors import quote
from glmserve.core.expressions.evaluation import columns_in
from glmserve.core.expressions.signatures import is_call
from glmserve.core.expressions.syntax import Call, Chain, Name, Number, Prefix, Text, Tree, mistake_at, parse
from glmserve.core.formulas.arguments import variable_of
from glmserve.core.formulas.atoms import Atom, TrainingRows, Unsettled, bare, bare_column
from glmserve.core.formulas.bars import absorbed_factors, has_bars, is_double, nested_groupings, sides_of
from glmserve.core.formulas.calls import atom_of, is_basis_call
from glmserve.core.frame import columns_behind, unknown_column, without
from glmserve.core.limits import Limits

# A term is the set of its atoms' numbers, and a sum of terms keeps them in order of first mention.
Sum = dict[frozenset[int], None]

# Equal products merge, so the number of terms alone does not bound the work of multiplying sums.
_PAIRS_PER_TERM = 100


@dataclass(frozen=True)
class Formula:
    targets: list[str]
    terms: list[list[Atom]]
    intercept: bool = True
    offset: str | None = None
    trials: str | None = None
    absorbed: Sequence[str] = ()
    instrumented: "Formula | None" = None  # its terms follow these in the model
    instruments: "Formula | None" = None

    @classmethod
    def of_columns(cls, targets: list[str], columns: Sequence[str], intercept: bool) -> "Formula":
        return cls(targets, [[bare_column(name)] for name in columns], intercept)

    @property
    def variables(self) -> list[str]:
        own = (atom.variables if isinstance(atom, Unsettled) else _variables(atom) for atom in self._atoms)
        return [name for names in own for name in names]

    @property
    def parts(self) -> list[Part]:
        """Those that are known before the rows are."""
        return [part for atom in self._atoms if isinstance(atom, Spec) for parts in atom.products() for part in parts]

    @property
    def labels(self) -> list[str]:
        """The variables that are known to be groupings, though their specs wait for the rows."""
        return [name for atom in self._atoms if isinstance(atom, Unsettled) for name in atom.labels]

    @property
    def _atoms(self) -> list[Atom]:
        terms = [term for own in (self, self.instrumented, self.instruments) if own for term in own.terms]
        return list({id(atom): atom for term in terms for atom in term}.values())

    def basis(self, rows: TrainingRows) -> list[AnySpec]:
        atoms = {id(atom): atom for term in self.terms for atom in term}
        settled = {key: atom.settle(rows) if isinstance(atom, Unsettled) else atom for key, atom in atoms.items()}
        specs = [[settled[id(atom)] for atom in term] for term in self.terms]
        return [of[0] if len(of) == 1 else InteractionSpec.model_construct(type="interaction", of=of) for of in specs]  # type: ignore[misc, arg-type]


def _variables(spec: Spec) -> list[str]:
    return [name for parts in spec.products() for part in parts for name in part.variables]


def read_formula(
    source: str, columns: Collection[str], roles: Sequence[str], binomial: bool, limits: Limits
) -> Formula:
    """`roles` are the variables that the request uses as weights and the like, which `.` leaves out."""
    tree = parse(source, limits)
    if not (isinstance(tree, Chain) and tree.operators[0] == "~"):
        raise mistake_at(source, tree.end, "a formula has one '~', with the target on its left: y ~ x + g.")
    left, right, absorbed, instrumented, instruments = sides_of(tree)
    sides = left.arguments if isinstance(left, Call) and left.function == "cbind" and not left.options else (left,)
    targets, trials = [variable_of(side) for side in sides], None
    if not sides or (binomial and sides != (left,) and len(sides) != 2):
        raise left.mistake("cbind() takes successes and failures for a binomial model, and targets otherwise.")
    if binomial and len(sides) == 2:
        targets, trials = targets[:1], " + ".join(s.text if isinstance(s, Name) else f"({s.text})" for s in sides)
    factors = [] if absorbed is None else absorbed_factors(absorbed)
    first, second = (
        None if own is None else _with_right_side(own, targets, None, columns, roles, limits)
        for own in (instrumented, instruments)
    )
    for node, own in ((instrumented, first), (instruments, second)):
        if node and own and (own.offset or not own.terms):
            raise node.mistake("each side of the second '~' lists terms, as in y ~ x | w ~ z1 + z2.")
    roles = [*roles, *factors, *(name for own in (first, second) if own for name in own.variables)]
    formula = _with_right_side(right, targets, trials, columns, roles, limits)
    sides_terms = [own.terms for own in (formula, second) if own]
    for term in first.terms if first and instrumented else ():
        if any(_signature(term) == _signature(other) for own in sides_terms for other in own):
            raise (instrumented or tree).mistake("an instrumented term stands only here: y ~ x | w ~ z.")
    return replace(formula, absorbed=factors, instrumented=first, instruments=second)


def _signature(term: list[Atom]) -> set[str]:
    return {repr(atom.variables if isinstance(atom, Unsettled) else atom) for atom in term}


def right_side(source: str) -> str:
    """A part's formula without its '~'. A space stands in for that, so that the position of a mistake stays true."""
    return source.replace("~", " ", 1) if source.lstrip().startswith("~") else source


def read_part_formula(
    source: str, columns: Collection[str], targets: list[str], roles: Sequence[str], limits: Limits
) -> Formula:
    """The formula of a part other than the mean, which has nothing on its left."""
    tree = parse(right_side(source), limits)
    if isinstance(tree, Chain) and "~" in tree.operators:
        raise mistake_at(source, tree.start, "a part's formula has nothing on the left of its '~': ~ x + g.")
    return _with_right_side(tree, targets, None, columns, roles, limits)


def _with_right_side(
    right: Tree, targets: list[str], trials: str | None, columns: Collection[str], roles: Sequence[str], limits: Limits
) -> Formula:
    offsets = [node for node in right.walk() if isinstance(node, Call) and node.function == "offset"]
    for node in offsets:
        if len(node.arguments) != 1 or node.options:
            raise node.mistake("offset() takes one expression.")
    amounts = [node.arguments[0] for node in offsets]
    offset = variable_of(amounts[0]) if len(amounts) == 1 else " + ".join(f"({n.text})" for n in amounts) or None
    known = columns if isinstance(columns, Mapping) else dict.fromkeys(columns)
    taken = set(columns_behind(filter(None, [*targets, trials, offset, *roles]), known, limits))
    bars = [node.operand for node in right.walk() if _is_bar_term(node) and isinstance(node, Prefix)]
    taken |= {name for node in bars for name in columns_in(node.children()[-1], known)}
    reader = _Reader(known, without(columns, taken), limits)
    found = reader.terms(right, adds=True)
    own = [{reader.numbers.get(name)} for name in targets]  # as in R, a target does not explain itself
    terms = sorted((term for term in found if term not in own), key=len)
    if terms and len(terms[-1]) > MOST_PARTS:
        raise right.mistake(f"a term multiplies {len(terms[-1]):,} parts, and may have at most {MOST_PARTS}.")
    atoms = list(reader.atoms.values())
    return Formula(
        targets, [[atoms[index] for index in sorted(term)] for term in terms], reader.intercept, offset, trials
    )


def _is_bar_term(node: Tree) -> bool:
    return isinstance(node, Prefix) and node.operator == "(" and has_bars(node.operand)


def _grouped(grouping: str, slopes: Formula, correlated: bool, rows: TrainingRows) -> Spec:
    return GroupedSpec(
        type="grouped", inputs=[grouping], slopes=slopes.basis(rows), intercept=slopes.intercept, correlated=correlated
    )


def _has_functions(node: Tree) -> bool:
    """R's interaction() makes one factor of cells. Given a spline or the like, it is the basis of that name."""
    return is_basis_call(node) and not is_call(node, "factor", "ordered", "cut")


class _Reader:
    def __init__(self, known: Collection[str], rest: list[str], limits: Limits) -> None:
        self.known, self.rest, self.limits = known, rest, limits
        self.atoms: dict[str, Atom] = {}
        self.numbers: dict[str, int] = {}
        self.intercept = True
        self.n_pairs = 0

    def terms(self, node: Tree, adds: bool | None = None) -> Sum:
        """`adds` says whether the node is added to the model or taken from it. It is None inside a product."""
        match node:
            case Prefix(operand=Chain() as inner) if _is_bar_term(node) and adds is not None:
                return self.random_effects(inner)
            case Prefix(operator="(" | "+"):
                return self.terms(node.operand, adds)
            case Prefix(operator="-") if adds is not None:
                self.terms(node.operand, not adds)
                return {}
            case Number(value=0 | 1) if adds is not None:
                self.intercept = adds == bool(node.value)
                return {}
            case Call(function="offset") if adds:
                return {}
            case Number() | Text() | Prefix(operator="-") | Call(function="offset"):
                raise node.mistake(f"{quote(node.text)} cannot stand here. For arithmetic, write I(...).")
            case Name(value=".") if node.text == ".":
                return {term: None for name in self.rest for term in self.atom(name, bare_column(name))}
            case Name():
                if node.value not in self.known:
                    raise unknown_column(node.value, self.known)
                return self.atom(node.value, bare_column(node.value))
            case Chain() if node.operators[0] in "+-":
                return self.sum(node, adds)
            case Chain() if node.operators[0] == "^":
                return self.power(node)
            case Chain() if set(node.operators) <= {"*", "/", ":", "%in%"}:
                return self.product(node)
            case Chain() if "|" in node.operators:
                raise node.mistake(
                    "'|' cannot stand here. Add a random effect as a term of its own, + (1 + x | g), and write a "
                    "condition as I(a > 0 | b > 0)."
                )
            case Call(function="expression", arguments=[inner]) if not node.options:
                return self.basis(ExpressionSpec(type="expression", expression=variable_of(inner)))
            case Call(function="interaction") if any(map(_has_functions, node.arguments)) and not node.options:
                crosses = (":",) * (len(node.arguments) - 1)
                return self.product(Chain(node.source, node.start, node.end, node.arguments, crosses))
            case Call() if is_basis_call(node):
                atom = atom_of(node, self.known)
                return (
                    self.basis(atom) if isinstance(atom, Spec) else self.atom("\0" + "".join(node.text.split()), atom)
                )
        inner = (
            node.arguments[0]
            if isinstance(node, Call) and node.function == "I" and len(node.children()) == 1 == len(node.arguments)
            else node
        )
        spec = ExpressionSpec(type="expression", expression=variable_of(inner))
        return self.atom("\0" + "".join(inner.text.split()), bare(node.text, spec))

    def random_effects(self, node: Chain) -> Sum:
        if len(node.operands) > 2:
            raise node.mistake("a random effect has one bar: (1 + x | g).")
        slopes = _with_right_side(node.operands[0], [], None, self.known, (), self.limits)
        if slopes.offset or not (slopes.terms or slopes.intercept) or slopes.labels:
            raise node.mistake("before the bar stand the effects that each level has, as in (1 + x | g).")
        result: Sum = {}
        for grouping in nested_groupings(node.operands[1]):
            settle = partial(_grouped, grouping, slopes, not is_double(node))
            key = f"\0{''.join(node.operands[0].text.split())}|{grouping}"
            result |= self.atom(key, Unsettled([grouping, *slopes.variables], settle, [grouping]))
        return result

    def basis(self, spec: Spec) -> Sum:
        return self.atom(f"\0{spec!r}", spec)

    def atom(self, key: str, atom: Atom) -> Sum:
        self.atoms.setdefault(key, atom)
        return {frozenset([self.numbers.setdefault(key, len(self.numbers))]): None}

    def sum(self, node: Chain, adds: bool | None) -> Sum:
        result: Sum = {}
        for operator, operand in zip(("+", *node.operators), node.operands, strict=True):
            terms = self.terms(operand, adds if adds is None or operator == "+" else not adds)
            if operator == "+":
                result |= terms
                self.admit(len(result), node)
            else:
                result = {term: None for term in result if term not in terms}
        return result

    def product(self, node: Chain) -> Sum:
        result = self.terms(node.operands[0])
        for operator, right in zip(node.operators, map(self.terms, node.operands[1:]), strict=True):
            if operator == "/":
                result |= self.cross({frozenset().union(*result): None}, right, node)
            elif operator == "%in%":
                result = self.cross(result, {frozenset().union(*right): None}, node)
            else:
                result = (result | right if operator == "*" else {}) | self.cross(result, right, node)
        return result

    def power(self, node: Chain) -> Sum:
        base, exponent = node.operands
        terms = self.terms(base)
        if len(terms) == 1 and columns_in(base, self.known):
            raise node.mistake(
                f"R reads {quote(node.text)} as plain {quote(base.text)}. For that power alone write I({node.text}), "
                f"and for every power up to it write poly({base.text}, {exponent.text})."
            )
        if not (isinstance(exponent, Number) and exponent.value >= 1 and exponent.value.is_integer()):
            raise exponent.mistake("the power of a sum of terms is a whole number, 1 or more.")
        result = terms
        for _ in range(min(int(exponent.value), len(terms)) - 1):
            result = self.cross(terms, result, node)
        return result

    def cross(self, left: Sum, right: Sum, node: Tree) -> Sum:
        result: Sum = {}
        for a in left:
            result |= {a | b: None for b in right}
            self.admit(len(result), node)
            self.n_pairs += len(right)
            if self.n_pairs > _PAIRS_PER_TERM * self.limits.max_terms:
                raise node.mistake("this makes the same products over and over. Write each of them once.")
        return result

    def admit(self, n_terms: int, node: Tree) -> None:
        if n_terms > self.limits.max_terms:
            self.limits.check("max_terms", n_terms, f"{quote(node.text)} makes {{}} or more terms")
