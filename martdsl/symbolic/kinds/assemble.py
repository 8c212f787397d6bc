"""Runs the stages that make a model. Each is tried whatever became of the others, so that all errors are found."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from martdsl.errors import MartError, Span
from martdsl.language import syntax, words
from martdsl.language.names import DEFINITIONS
from martdsl.symbolic.algebra.leaves import Leaf
from martdsl.symbolic.algebra.tensor import Tensor
from martdsl.symbolic.arguments import with_definitions
from martdsl.symbolic.kinds.density import add_density
from martdsl.symbolic.kinds.domain import read_domain
from martdsl.symbolic.kinds.draft import Draft
from martdsl.symbolic.kinds.equations.bellman import add_control
from martdsl.symbolic.kinds.equations.boundary import add_boundaries, read_conditions
from martdsl.symbolic.kinds.equations.equation import read_modes
from martdsl.symbolic.kinds.equations.evolution import add_guess, add_start, add_time_data, read_time_data
from martdsl.symbolic.kinds.equations.reading import read_equation
from martdsl.symbolic.kinds.equations.system import read_system
from martdsl.symbolic.kinds.filtering import add_observation, add_state
from martdsl.symbolic.kinds.recognise import OBJECTIVES, STOPS, additions, is_derived, outline_parameters
from martdsl.symbolic.kinds.reports.fitting import read_fit
from martdsl.symbolic.kinds.reports.quantities import Reporter
from martdsl.symbolic.kinds.reports.requests import Request
from martdsl.symbolic.kinds.samples import domain_of, read_clusters, read_samples
from martdsl.symbolic.kinds.solver import add_setting
from martdsl.symbolic.lowering.guards import ErrorList, switches
from martdsl.symbolic.lowering.meanings import check_role, declared_value
from martdsl.symbolic.lowering.problem import Problem
from martdsl.symbolic.model import Model
from martdsl.symbolic.module import Module
from martdsl.symbolic.outline import ADDITIONS, Fit, Kind, Outline, Readings

_NEED_A_DOMAIN = (*words.CALCULUS, *words.AVERAGES, *words.LAWS, "column")


def lower_constants(problem: Problem, errors: ErrorList) -> None:
    """Each after those that it needs, so that a long chain of them is not a deep one."""
    for statement, needs in problem.declared.needs.items():
        if statement.word not in DEFINITIONS or statement.word == "density":
            continue
        errors.attempt(statement.span, check_role, statement)
        calls = {node.function.text for node in statement.walk() if isinstance(node, syntax.Call)}
        if not statement.parameters and calls.isdisjoint(_NEED_A_DOMAIN) and all(n in problem.constants for n in needs):
            errors.attempt(statement.span, declared_value, problem.lowering, statement)


def assemble(problem: Problem, kind: Kind, errors: ErrorList, whole_file: Span) -> Model:
    """Raises all of `errors`, if there are any at the end."""
    declared = problem.declared
    draft = errors.attempt((declared.one("domain", "density") or syntax.Node(whole_file)).span, _begin, problem, kind)
    if draft is None:
        raise errors.combined()
    if not draft.outline.density and (statement := declared.one("density")):
        errors.attempt(statement.span, add_density, draft, statement)
    if statement := declared.one("start"):
        errors.attempt(statement.span, add_start, draft)
    if statement := declared.one("observe"):
        errors.attempt(statement.span, add_state, draft)
        errors.attempt(statement.span, add_observation, draft, statement)
    elif statement := declared.one("cluster"):
        draft.set(clusters=errors.attempt(statement.span, read_clusters, problem, draft.outline.density))
    else:
        _add_differential_problem(draft, errors)
    for binding in (binding for line in declared.all("solver") if line in declared.needs for binding in line.bindings):
        errors.attempt(binding.span, add_setting, draft, binding)

    modes = errors.attempt(whole_file, read_modes, problem)
    reporter = errors.attempt(whole_file, Reporter, problem, draft.domain, modes, draft.outline.observable_shape)
    if reporter is None or (errors and declared.one("density", "eigenvalue") and not _knows_unknown(draft)):
        raise errors.combined()
    return _finish(draft, reporter, errors, whole_file)


def _knows_unknown(draft: Draft) -> bool:
    """Whether the shape that the reports give the unknown was found."""
    if draft.outline.kind == "eigenvalue":
        return draft.outline.eigenvalue is not None or not draft.problem.declared.all("eigenvalue")[0].values
    return draft.outline.kind != "boundary-value"


def _begin(problem: Problem, kind: Kind) -> Draft:
    density = None
    if kind in ("classify", "cluster") and not problem.declared.one("domain"):
        domain = domain_of(density := read_samples(problem, ()))
    else:
        domain = read_domain(problem)
        density = read_samples(problem, domain.factors) if kind in ("classify", "cluster") else None
    name = problem.unknown_name if problem.declared.one("unknown") else ""
    names = tuple(statement.name for statement in problem.declared.all("unknown"))
    draft = Draft(
        problem,
        domain,
        Outline(kind, name, domain.factors, domain.region, domain.time(), density=density, unknowns=names),
    )
    for addition, span in additions(problem.declared):
        draft.use(addition, span)
    return draft


def _add_differential_problem(draft: Draft, errors: ErrorList) -> None:
    declared = draft.problem.declared
    found = [errors.attempt(line.span, read_conditions, draft, line) for line in declared.all("boundary")]
    conditions = [condition for entries in found for condition in entries or ()]
    if statement := declared.one("dynamics"):
        errors.attempt(statement.span, draft.problem.lowering.increments)
    if is_derived(declared):
        errors.attempt(declared.all("control", *STOPS, *OBJECTIVES)[0].span, add_control, draft, conditions)
    elif len(draft.outline.unknowns) > 1:
        errors.attempt(declared.all("equation")[0].span, read_system, draft, conditions)
    elif statement := declared.one("equation"):
        for line in declared.all("initial", "terminal") if draft.domain.clock else ():
            if data := errors.attempt(line.span, read_time_data, draft, line):
                add_time_data(draft, [data], line.word == "terminal", line.span)
        errors.attempt(statement.span, read_equation, draft, statement, conditions)
    if statement := declared.one("guess"):
        errors.attempt(statement.span, add_guess, draft)
    if conditions and draft.outline.kind != "poisson":
        errors.attempt(conditions[0].line.span, add_boundaries, draft, conditions)


def _finish(draft: Draft, reporter: Reporter, errors: ErrorList, whole_file: Span) -> Model:
    problem, declared = draft.problem, draft.problem.declared
    reporter.add_eigenvalue_root()
    for line in declared.all("report"):
        errors.attempt(line.span, reporter.report, line)
    scales = [errors.attempt(line.span, _normalization, draft, reporter, line) for line in declared.all("normalize")]
    exact = [errors.attempt(line.span, reporter.exact, line, place) for place, line in enumerate(declared.all("exact"))]
    fit = declared.one("fit")
    measured = (errors.attempt(fit.span, read_fit, draft, reporter, fit) if fit else None) or []
    for statement in declared.needs:
        if statement.word in ("param", "let", "potential") and not (statement.parameters or statement in problem.read):
            errors.attempt(statement.span, declared_value, reporter.lowering, statement)
    if errors:
        raise errors.combined()

    reports = reporter.requests.simple
    requests = [request for request in (*reports, *(column.request for column in measured), *scales) if request]
    for request in requests:
        for measure in (average.measure for average in reporter.averages_in(request.tensor)):
            if measure in ADDITIONS:
                draft.use(measure, request.span)
        if request.by:
            draft.use("sensitivity", request.span)
    integrals, integrands = reporter.lay_out(requests)
    quantities, evaluators = reporter.finish_all(requests)
    draft.set(combinations=tuple(reporter.requests.combinations), shown=tuple(reporter.lowering.reports))
    _add_parameters(draft, [result for function in integrands for result in function.results])
    draft.set(integrals=integrals, reports=tuple(quantities[: len(reports)]))
    draft.set(normalization=quantities[-1] if scales else None)
    if fit:
        pairs_read = zip(quantities[len(reports) :], measured, strict=False)
        readings = tuple(Readings(quantity, its.points, its.values, its.sigma) for quantity, its in pairs_read)
        draft.set(fit=Fit(tuple(name.text for name in fit.names), readings, fit.span))
    answers = [(reporter.finish(pair[0]), reporter.finish(pair[1])) for pair in exact if pair]

    name = PurePath(whole_file.file).name
    params = tuple(problem.constants[statement] for statement in declared.all("param"))
    definitions = {**problem.lowering.definitions, **draft.definitions}
    functions = (*draft.functions, *integrands, *evaluators, *reporter.requests.functions)
    module = Module(f"The {draft.outline.kind} problem in {name}.", functions, params, definitions)
    known = tuple(function for pair in answers for _, function in pair)
    pairs = tuple((found[0], answer[0]) for found, answer in answers)
    exact_module = replace(module, title=f"The known answers in {name}.", functions=known)
    return Model(draft.outline, dict(problem.files), pairs, module, exact_module, reporter, draft)


def _add_parameters(draft: Draft, integrands: Sequence[Tensor]) -> None:
    """Notes where differentiating the generated functions would miss a part of what a varied `param` does."""
    declared, parameters = draft.problem.declared, draft.problem.parameters
    if not parameters:
        return
    draft.set(parameters={name: value.evaluate() for name, value in parameters.items()})
    for span in outline_parameters(declared, parameters):
        draft.use("outline-parameter", span)
    formulas = [*draft.ingredients, *integrands, draft.formulas.get("flux", Tensor.of(0))]
    conditions = (switch for formula in formulas for switch in switches(formula))
    for part in with_definitions(conditions):
        if isinstance(part, Leaf) and part.name in parameters:
            draft.use("moving-jump", declared.by_name[part.name].span)


def _normalization(draft: Draft, reporter: Reporter, statement: syntax.Statement) -> Request:
    outline, request = draft.outline, reporter.normalization(statement)
    equation = outline.equation
    if outline.kind == "boundary-value" and equation and not (equation.homogeneous or equation.shift_invariant):
        message = "the equation and its boundary conditions leave no scale or constant to fix"
        raise MartError(message, remedy="remove `normalize`")
    return request
