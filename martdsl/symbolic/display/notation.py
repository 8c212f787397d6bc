"""The two ways of writing mathematics, plain text and LaTeX, as format strings."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass

_GREEK_NAMES = """
    alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi omega
    Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega
"""
_GREEK = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK_NAMES.split(), strict=True))


@dataclass(frozen=True)
class Notation:
    name: Callable[[str], str]
    forms: Mapping[str, str]

    def __call__(self, form: str, *parts: object) -> str:
        return self.forms[form].format(*parts)


def latex_name(name: str) -> str:
    """Only letters, digits and our own commands come out, whatever goes in."""
    name = unicodedata.normalize("NFKC", name)
    if numbered := re.fullmatch(r"(.*[^\d_])_?([0-9]+)", name):
        return f"{{{latex_name(numbered[1])}_{{{numbered[2]}}}}}"
    if name in _GREEK or name in _GREEK.values():
        return f"{{\\{_GREEK.get(name, name)}}}"
    letters = "".join(f"{{\\{_GREEK[c]}}}" if c in _GREEK else c if c.isalnum() else r"\_" for c in name)
    return letters if len(name) == 1 else rf"\mathrm{{{letters}}}"


_FORMS = {
    "brackets": ("({})", r"\left({}\right)"),
    "list": ("[{}]", r"\left[{}\right]"),
    "entry": ("{}[{}]", "{}_{{{}}}"),
    "call": ("{}({})", r"\operatorname{{{}}}\left({}\right)"),
    "times": (" ", r"\,"),
    "dot": ("{}·{}", r"{} \cdot {}"),
    "fraction": ("{}/{}", r"\frac{{{}}}{{{}}}"),
    "power": ("{}^{}", "{{{}}}^{{{}}}"),
    "square": ("{}²", "{{{}}}^{{2}}"),
    "cube": ("{}³", "{{{}}}^{{3}}"),
    "root": ("√({})", r"\sqrt{{{}}}"),
    "magnitude": ("|{}|", r"\left|{}\right|"),
    "scientific": ("{}e{}", r"{} \times 10^{{{}}}"),
    "transposed": ("{}ᵀ", r"{{{}}}^{{\top}}"),
    "pi": ("π", r"\pi"),
    "infinity": ("∞", r"\infty"),
    "identity": ("I", "I"),
    "delta": ("δ({}, {})", r"\delta_{{{},{}}}"),
    "indicator": ("1[{}]", r"\mathbf{{1}}\left[{}\right]"),
    "case": ("{} if {}", r"{} \text{{ if }} {}"),
    "else": (" else ", r" \text{{ else }} "),
    "And": (" and ", r" \text{{ and }} "),
    "Or": (" or ", r" \text{{ or }} "),
    "<": ("<", "<"),
    ">": (">", ">"),
    "<=": ("≤", r"\le"),
    ">=": ("≥", r"\ge"),
    "==": ("=", "="),
    "!=": ("≠", r"\ne"),
    "Sum": ("Σ[{}=1..{}] {}", r"\sum_{{{}=1}}^{{{}}} {}"),
    "Product": ("Π[{}=1..{}] {}", r"\prod_{{{}=1}}^{{{}}} {}"),
    "Least": ("min[{}=1..{}] {}", r"\min_{{1 \le {} \le {}}} {}"),
    "Greatest": ("max[{}=1..{}] {}", r"\max_{{1 \le {} \le {}}} {}"),
    "Others": ("Π[{}≠{}] {}", r"\prod_{{{} \ne {}}} {}"),
    "gradient": ("∇{}", r"\nabla {}"),
    "gradient by": ("∇_{1} {0}", r"\nabla_{{{1}}} {0}"),
    "laplacian": ("Δ{}", r"\Delta {}"),
    "laplacian by": ("Δ_{1} {0}", r"\Delta_{{{1}}} {0}"),
    "slope": ("∂{}/∂{}", r"\frac{{\partial {}}}{{\partial {}}}"),
    "curvature": ("∂²{}/∂{}²", r"\frac{{\partial^2 {}}}{{\partial {{{}}}^2}}"),
    "mixed": ("∂²{}/∂{}∂{}", r"\frac{{\partial^2 {}}}{{\partial {} \partial {}}}"),
    "too long": ("(too long to show)", r"\text{{(too long to show)}}"),
}
PLAIN = Notation(str, {form: texts[0] for form, texts in _FORMS.items()})
LATEX = Notation(latex_name, {form: texts[1] for form, texts in _FORMS.items()})
