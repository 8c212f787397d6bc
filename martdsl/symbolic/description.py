"""What `inspect` shows: the kind of a problem and the mathematics derived from it."""

from collections.abc import Iterator

from martdsl.symbolic.algebra.indexing import take
from martdsl.symbolic.algebra.leaves import Array
from martdsl.symbolic.algebra.tensor import Tensor, stack
from martdsl.symbolic.display.render import Renderer
from martdsl.symbolic.lowering.guards import ErrorList
from martdsl.symbolic.lowering.scope import Scope
from martdsl.symbolic.model import Model

Row = tuple[str, str]  # a label, and mathematics

# Generated functions that are shown as they are, each with its label and symbol.
_SHOWN = {
    "hamiltonian": ("Hamiltonian", "H"),
    "time_data": ("data", "g"),
    "log_density": ("log-density", ""),
    "observable": ("observable", "h"),
    "state_drift": ("drift", "b"),
    "state_shock": ("noise term", ""),
    "observation_mean": ("observation", "H"),
    "observation_covariance": ("its covariance", ""),
    "flux": ("continuous flux", ""),
    "far_value": ("at infinity", ""),
    "guess": ("guess", ""),
    "control_constraints": ("constraints, at least 0", ""),
    "cuts": ("cuts, positive inside", ""),
}
_FORMS = {
    "scalar": ("σσᵀ = ({}) I", r"\sigma\sigma^\top = \left({}\right) I"),
    "identity": ("σσᵀ = {}I", r"\sigma\sigma^\top = {}I"),
    "normal slope": ("∂{}/∂n", r"\frac{{\partial {}}}{{\partial n}}"),
    "diagonal": ("σσᵀ = diag({})", r"\sigma\sigma^\top = \operatorname{{diag}}\left({}\right)"),
    "covariance": ("(σσᵀ)", r"(\sigma\sigma^\top)"),
    "process": ("dX = {}σ dW", r"dX = {}\sigma\,dW"),
    "drift": ("{} ds + ", r"{}\,ds + "),
    "value": ("{}({}X)", "{}({}X_s)"),
    "integral": (" + ∫ ({}) ds", r" + \int_0^s \left({}\right) dr"),
    "local time": (" + ∫ ({}) dL", r" + \int_0^s \left({}\right) dL"),
    "quotient": ("{} = {}∫ ({}) / ∫ ({})", r"{} = {}\frac{{\int \left({}\right)}}{{\int {}}}"),
    "weighted": ("-div({0} ∇{1})/{0}", r"-\frac{{\nabla \cdot ({0} \nabla {1})}}{{{0}}}"),
    "above": ("{} ≥ {}", r"{} \ge {}"),
    "below": ("{} ≤ {}", r"{} \le {}"),
    "primed": ("{}′", "{}'"),
    "words": ("{}", r"\text{{{}}}"),
}


def describe(model: Model, latex: bool) -> str:
    rows = list(_Description(model, latex).rows())
    if latex:
        lines = " \\\\\n".join(rf"&\text{{{label}}} && {text}" for label, text in rows)
        return f"$$\n\\begin{{aligned}}\n{lines}\n\\end{{aligned}}\n$$\n"
    width = max(len(label) for label, _ in rows)
    return "".join(f"{label:{width}}  {text}\n" for label, text in rows)


class _Description:
    def __init__(self, model: Model, latex: bool) -> None:
        self.outline, self.problem, self.space = model.outline, model.reporter.problem, model.reporter.domain.space
        self.results = {f.name: f.result for f in model.module.functions if isinstance(f.result, Tensor)}
        self.results |= model.draft.formulas
        self.definitions, self.latex = model.module.definitions, latex
        self.render = Renderer(self.space, self.definitions, latex)

    def rows(self) -> Iterator[Row]:
        outline = self.outline
        yield "kind", self._form("words", outline.kind)
        yield "dimension", str(outline.dimension)
        if outline.density and outline.density.samples is not None:
            yield "samples", str(len(outline.density.samples))
        yield from self._roles()
        if outline.weighted_laplacian:
            density = self.problem.declared.all("density")[0].name
            yield "weighted Laplacian", self._form("weighted", *map(self.render.name, (density, outline.unknown)))
        if outline.equation and "lower_order" in self.results:
            yield from self._coefficients()
            yield from self._martingale()
        yield from self._system()
        yield from self._nonlocal()
        yield from self._obstacle()
        yield from self._controls()
        if outline.eigenvalue and "rayleigh" in self.results:
            parts = self.results["rayleigh"], self.results["mass"] * Tensor.of(self.problem.unknown.value) ** 2
            name, sign = self.render.formula(self._eigenvalue()), "-" * (outline.eigenvalue.sign < 0)
            yield "Rayleigh regulariser", self._form("quotient", name, sign, *map(self.render.formula, parts))
        yield from self._boundaries()
        for function, (label, symbol) in _SHOWN.items():
            if (result := self.results.get(function)) and not (outline.equation and function.startswith("state_")):
                name = symbol if self.definitions.get(symbol) == result else self._symbol(symbol)
                yield label, self.render.equation(name, result) if symbol else self.render.formula(result)

    def _form(self, form: str, *parts: str) -> str:
        return _FORMS[form][self.latex].format(*parts)

    def _symbol(self, letter: str) -> str:
        """Primed if the file gives the letter another meaning."""
        return self._form("primed", letter) if letter in self.problem.declared.by_name else letter

    def _eigenvalue(self) -> Tensor:
        return Tensor.of(self.problem.eigenvalue**self.problem.eigenvalue_power.exponent)

    def _centred(self, terms: Tensor) -> Tensor:
        """A Poisson problem's generated source leaves out the mean, which the solver finds."""
        return terms - Tensor.of(Array("mean_h", (), "by call")) if self.outline.kind == "poisson" else terms

    def _roles(self) -> Iterator[Row]:
        """The user's definitions, under the words that they were declared with."""
        for statement in self.problem.declared.all("potential", "operator", "let"):
            name = self.render.name(statement.name)
            if value := self.definitions.get(statement.name):
                yield statement.word, self.render.equation(name, value)
            elif statement.word == "potential" and statement in self.problem.constants:
                yield statement.word, self.render.equation(name, self.problem.lowering.value(statement.value))
            elif statement.word == "operator" and len(statement.parameters) == 1 and self.outline.equation:
                scope = Scope({statement.parameters[0]: Tensor.of(self.problem.unknown.value)})
                if applied := ErrorList([]).attempt(
                    statement.span, self.problem.lowering.value, statement.value, scope
                ):
                    yield "operator", self.render.equation(f"{name}({self.render.name(self.outline.unknown)})", applied)

    def _coefficients(self) -> Iterator[Row]:
        results, render = self.results, self.render
        diffusion = results["diffusion"]
        if diffusion.rank == 2:
            yield "diffusion", render.equation(self._form("covariance"), diffusion)
        elif not diffusion.rank and diffusion.body.is_Integer:
            yield "diffusion", self._form("identity", "" if diffusion.body == 1 else f"{diffusion.body} ")
        else:
            yield "diffusion", self._form("diagonal" if diffusion.rank else "scalar", render.formula(diffusion))
        yield "drift", render.equation(self._symbol("b"), self._drift())
        yield "potential term", render.equation(self._symbol("c"), results["potential"])
        if "source" in results:
            yield "source", render.equation(self._symbol("f"), self._centred(results["source"]))
        else:
            yield "lower-order terms", render.equation(self._symbol("F"), results["lower_order"])
        if "mass" in results:
            yield "mass", render.equation(self._symbol("m"), results["mass"])

    def _drift(self) -> Tensor:
        drift = take(self.results["drift"], (1, self.space.dimension))
        return take(drift, 1) if self.space.is_scalar else drift

    def _martingale(self) -> Iterator[Row]:
        """The process takes the drift if that is known without the solution; otherwise the integral keeps it."""
        outline, u, drift = self.outline, self.problem.unknown, self._drift()
        drifts = not drift.is_zero and not drift.depends_on(u.value, u.gradient)
        rate = self._centred(self.results["lower_order"])
        if drifts or drift.is_zero:
            rate = rate.substitute({u.gradient: 0})
        elif outline.time:
            rate -= (1 if outline.time.data_at_end else -1) * take(Tensor.of(u.gradient), self.space.width)
        if outline.eigenvalue:
            rate += outline.eigenvalue.sign * self.results["mass"] * self._eigenvalue() * u.value
        clock = (
            "" if not outline.time else f"{self.render.name(outline.time.name)} {'-+'[outline.time.data_at_end]} s, "
        )
        martingale = "M = " + self._form("value", self.render.name(outline.unknown), clock)
        if not rate.is_zero:
            martingale += self._form("integral", self.render.formula(rate))
        if outline.jumps or outline.regime:
            martingale += self._form("integral", self._form("words", "the terms below for jumps"))
        if not all(line.dirichlet for line in outline.boundaries):
            martingale += self._form("local time", self._form("words", "the boundary flux"))
        yield "process", self._form("process", self._form("drift", self._symbol("b")) if drifts else "")
        yield "martingale", martingale

    def _system(self) -> Iterator[Row]:
        for place, name in enumerate(self.outline.unknowns if self.outline.system else (), 1):
            residual = take(self.results["residual"], place)
            if eigenvalue := self.outline.eigenvalue:
                values = stack([Tensor.of(u.value) for u in self.problem.unknowns])
                residual += eigenvalue.sign * self._eigenvalue() * (take(self.results["mass"], place) @ values)
            yield f"equation for {name}", f"{self.render.formula(residual)} = 0"

    def _nonlocal(self) -> Iterator[Row]:
        for place, jump in enumerate(self.outline.jumps):
            for part, label in (
                ("rate", "rate"),
                ("target", "state after it"),
                ("log_density", "log-density of its size"),
            ):
                if result := self.results.get(f"jump_{part}_{place}"):
                    yield f"jump {jump.name}: {label}", self.render.formula(result)
        if regime := self.outline.regime:
            yield "regimes' generator", self.render.formula(stack([stack(list(row)) for row in regime.rates.tolist()]))

    def _obstacle(self) -> Iterator[Row]:
        if obstacle := self.outline.obstacle:
            height = self.render.formula(take(self.results["obstacle"], 1))
            yield (
                "obstacle",
                self._form("above" if obstacle.below else "below", self.render.name(self.outline.unknown), height),
            )
            if obstacle.dates is not None:
                yield "dates", ", ".join(f"{date:.6g}" for date in obstacle.dates)
        if fit := self.outline.fit:
            names = ", ".join(map(self.render.name, fit.parameters))
            count = sum(len(readings.values) for readings in fit.readings)
            yield "fitted", names + self._form("words", f" to {count} readings" if count else " by their likelihood")

    def _boundaries(self) -> Iterator[Row]:
        across = Array("∂/∂n")  # a name that no file can have
        for place, line in enumerate(self.outline.boundaries, 1):
            u, normal = self.problem.unknowns[line.unknown], self.problem.normal
            slope = self._form("normal slope", self.render.name(u.value.name))
            residual = take(self.results["boundary_residual"], place)
            if not residual.substitute({normal: 0}).depends_on(u.gradient) and not residual.substitute(
                {u.gradient: 0}
            ).depends_on(normal):
                residual = residual.substitute({normal: 1 / self.space.dimension, u.gradient: across})
            name = "Dirichlet" if line.dirichlet else "Robin" if residual.depends_on(u.value) else "Neumann"
            formula = self.render.formula(residual).replace(self.render.name(across.name), slope)
            yield f"{name}, line {line.span.line}", f"{formula} = 0"

    def _controls(self) -> Iterator[Row]:
        optimal, start = self.results.get("optimal_control"), 0
        for array in self.problem.variables("control"):
            if optimal is None:
                yield "optimal control", self._form("words", "no closed form: it is found numerically")
                return
            size = array.shape[0] if array.shape else 1
            part = take(optimal, (start + 1, start + size) if array.shape else start + 1)
            yield "optimal control", self.render.equation(self.render.name(array.name), part)
            start += size
