"""The language's vocabulary."""

from collections.abc import Iterable
from difflib import get_close_matches

RESERVED = ("in", "for", "if", "else", "and", "or", "not", "where", "at")

# Each statement word, and how its statement is written.
STATEMENTS = {
    "param": "param NAME = CONSTANT",
    "let": "let NAME = EXPRESSION, or let NAME(a, b) = EXPRESSION",
    "potential": "potential NAME = EXPRESSION",
    "operator": "operator NAME(f) = EXPRESSION",
    "function": "function NAME(x), for a function that you supply from Python",
    "domain": "domain NAME in SET [where CONDITION], with a set such as R^d, [0, 1], [0, inf] or ball(d)",
    "time": "time NAME in [START, END]",
    "unknown": "unknown NAME, or for a system unknown NAME, NAME",
    "equation": "equation LEFT = RIGHT",
    "eigenvalue": "eigenvalue NAME [modes COUNT]",
    "normalize": "normalize integral(EXPRESSION) = VALUE",
    "boundary": "boundary LEFT = RIGHT [at infinity] [where CONDITION]",
    "initial": "initial UNKNOWN = EXPRESSION",
    "terminal": "terminal UNKNOWN = EXPRESSION",
    "guess": "guess UNKNOWN = EXPRESSION",
    "noise": "noise NAME in R^k",
    "jump": "jump NAME rate RATE [size J ~ LAW]",
    "regime": "regime NAME in 1..COUNT rates GENERATOR",
    "dynamics": "dynamics dx = DRIFT*dt + SIGMA*dW",
    "control": "control NAME in SET [where CONDITION]",
    "cost": "cost running EXPRESSION, or cost terminal EXPRESSION",
    "reward": "reward running EXPRESSION, or reward terminal EXPRESSION",
    "stop": "stop reward EXPRESSION [at t = DATES], or stop cost EXPRESSION [at t = DATES]",
    "discount": "discount RATE",
    "start": "start x = POINT, or start x ~ LAW",
    "density": "density NAME = EXPRESSION",
    "observe": "observe dz = H*dt + S*dV, or observe y ~ normal(H, S) [modulo PERIOD], or observe n ~ poisson(RATE)",
    "observations": 'observations "FILE"',
    "classify": 'classify "COLUMN"',
    "cluster": "cluster [COUNT]",
    "report": "report NAME = EXPRESSION [at t = TIME, x = POINT] [within TOLERANCE]",
    "fit": 'fit PARAM, PARAM [to "FILE"]',
    "exact": "exact LEFT = RIGHT",
    "solver": "solver KEY = VALUE, KEY = VALUE",
}
# The words that are special further on in a statement, and names anywhere else.
CLAUSES = {
    "eigenvalue": ("modes",),
    "boundary": ("infinity",),
    "jump": ("rate", "size"),
    "regime": ("rates",),
    "observe": ("modulo",),
    "report": ("within",),
    "fit": ("to",),
}

CONSTANTS = ("pi", "π", "e", "inf")
OUTCOMES = ("stopped", "loglikelihood")  # names that only a result can use
ELEMENTWISE = (
    *("exp", "log", "sqrt", "abs", "sign", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    *("sech", "coth", "log10", "erf", "erfc", "atan2", "clip", "mod", "floor", "ceil", "ncdf", "lgamma"),
)
REDUCTIONS = ("sum", "prod", "mean", "min", "max")
LINEAR_ALGEBRA = (
    "dot",
    "norm",
    "outer",
    "cross",
    "trace",
    "transpose",
    "diag",
    "eye",
    "ones",
    "zeros",
    "inv",
    "det",
    "cholesky",
)
CALCULUS = ("grad", "div", "laplacian", "hessian", "diff", "dn", "generator")
AVERAGES = ("expect", "integral", "surface", "smooth")
LAWS = ("normal", "uniform", "poisson")
DATA = ("load", "samples", "column", "interp")
SETS = ("periodic", "box", "ball")
FUNCTIONS = (*ELEMENTWISE, *REDUCTIONS, *LINEAR_ALGEBRA, *CALCULUS, *AVERAGES, *LAWS, *DATA, *SETS)

# What other languages call our built-ins and statements.
_ALIASES = {
    "ln": "log",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "nabla": "grad",
    "gradient": "grad",
    "lap": "laplacian",
    "Δ": "laplacian",
    "derivative": "diff",
    "infinity": "inf",
    "oo": "inf",
    "maximum": "max",
    "minimum": "min",
    "tr": "trace",
    **dict.fromkeys(("normcdf", "pnorm", "Phi"), "ncdf"),
    **dict.fromkeys(("gammaln", "loggamma"), "lgamma"),
    **dict.fromkeys(("interpolate", "interp1", "interp1d", "spline"), "interp"),
    "sgn": "sign",
    "N": "normal",
    "gaussian": "normal",
    "tolerance": "tol",
    "normalise": "normalize",
    "neighbours": "neighbors",
    "normalisation": "normalization",
    "pde": "equation",
    "bc": "boundary",
    "const": "param",
    "final": "terminal",
    **dict.fromkeys(("minimize", "minimise", "running"), "cost"),
    **dict.fromkeys(("maximize", "maximise"), "reward"),
    **dict.fromkeys(("sphere", "disk", "disc", "circle"), "ball"),
    **dict.fromkeys(("D", "partial"), "diff"),
}

# Functions that papers use and that are one line here.
RECIPES = {
    "cot": "cos(s)/sin(s)",
    "sec": "1/cos(s)",
    "log2": "log(s)/log(2)",
    **dict.fromkeys(("asinh", "arcsinh"), "log(s + sqrt(s^2 + 1))"),
    **dict.fromkeys(("acosh", "arccosh"), "log(s + sqrt(s^2 - 1))"),
    **dict.fromkeys(("atanh", "arctanh"), "log((1 + s)/(1 - s))/2"),
    **dict.fromkeys(("heaviside", "Heaviside", "step"), "1 if s > 0 else 0"),
    **dict.fromkeys(("sigmoid", "logistic"), "(1 + tanh(s/2))/2"),
}

# What to write for those that need more than a definition.
HINTS = {
    "exponential": "write its density, as in: size J ~ exp(-rate*J) if J > 0 else 0",
    "lognormal": "draw a normal J, and use exp(J)",
    "gamma": "write exp(lgamma(s)); for a law, write its density",
    **dict.fromkeys(
        ("delta", "dirac", "DiracDelta"),
        "write a narrow normal(mean, std); in one dimension a point source is diff(x > a, x)",
    ),
}


def closest(word: str, known: Iterable[str]) -> str:
    """The known word that was likely meant, or "" if none is close."""
    names = list(known)
    alike = [name for name in names if name.lower() == word.lower() or name == _ALIASES.get(word)]
    return next(iter(alike or get_close_matches(word[:100], names, n=1, cutoff=0.7)), "")


def suggestion(word: str, known: Iterable[str]) -> str:
    return f"did you mean `{close}`?" if (close := closest(word, known)) else ""
