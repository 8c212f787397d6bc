"""Scalars, vectors and matrices in SymPy, with the dimension kept symbolic.

A `Tensor` is a shape and one scalar expression for its general entry, so d = 1,000 costs what d = 2 does:

    d = constant("d", Tensor.of(20)).body            # a Param: prints as d, and knows that it is 20
    x, t = Array("x", (d,)), Array("t")
    space = Space.of([x], t)
    u = space.unknown("u")                           # arrays u.value, u.gradient, u.hessian
    position, value = Tensor.of(x), Tensor.of(u.value)
    loop = Loop.over(1, d - 1)
    springs = reduce_loops("sum", (take(position, loop.value) - take(position, loop.value + 1)) ** 2, [loop])
    equation = space.laplacian(value) / 2 - springs * value
    diffusion = 2 * space.by_hessian(equation, u.hessian)    # a scalar, a diagonal or a matrix
    lower_order = equation.substitute({u.hessian: 0})
    drift, potential = space.by_gradient(lower_order, u.gradient), partial(lower_order, u.value)

Each file uses only those above it:

    leaves      Param, Index, Array. An argument such as an eigenvalue is `Array(name, shape, "by call")`
    nodes       entries, deltas, masks, reductions, and the scalar functions that SymPy's do not suit
    sums        the normal form of a sum; `rewrite` and `subexpressions`
    evaluate    values in NumPy, behind `Tensor.evaluate`
    tensor      Tensor and its operators; `entrywise`, `stack` (a literal), `join`, `concatenate`
    indexing    `take`, `Loop`, `comprehension`, reductions, `compare`, `conditional`, `integer`
    linalg      `dot`, `norm`, `diag`, `inv`, ...; `narrowest`
    functions   FUNCTIONS and CONSTANTS, the built-ins by name; `log_of`
    constants   `constant` and `data`, which keep their names in generated code
    calculus    Space (`grad`, `div`, `laplacian`, `hessian`), `diff`, `partial`

Shapes and ranges are checked as tensors are built. The `MartError` has no span, which the caller adds. SymPy's own
`diff` and `subs` know nothing of bound indices: use `partial` and `Tensor.substitute`.
"""
