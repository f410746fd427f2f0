"""The manual's table of what applies to which family, as the code has it. Run this file to print it."""

from glmserve.core.families.abilities import USES
from glmserve.core.families.registry import FAMILIES, families_with


def rows():
    for ability, (what, _) in USES.items():
        able = families_with(ability)
        lacking = [name for name in FAMILIES if name not in able]
        names = ", ".join(f"`{name}`" for name in min(able, lacking, key=len))
        yield f"| {what[0].upper()}{what[1:]} | {'All but ' * (len(lacking) < len(able))}{names} |"


if __name__ == "__main__":
    print(*rows(), sep="\n")
