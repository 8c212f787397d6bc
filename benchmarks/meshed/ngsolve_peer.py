"""The six problems as a user of NGSolve would write them. Each takes an order and a number of cells per length."""

import ngsolve as ng
from ngsolve import dx, grad
from tuning import serve

ng.SetNumThreads(1)
ng.SetHeapSize(1 << 28)  # the default is too small for solid cells of high order
ng.ngsglobals.msg_level = 0


def laplace(space):
    u, v = space.TnT()
    return ng.BilinearForm(grad(u) * grad(v) * dx, symmetric=True).Assemble().mat


def mass(space):
    u, v = space.TnT()
    return ng.BilinearForm(u * v * dx, symmetric=True).Assemble().mat


def factors(matrix, space):
    return matrix.Inverse(space.FreeDofs(), inverse="sparsecholesky")


def condensed_solve(solution, reaction, source):
    """For -laplacian(u) + reaction*u = source, with each cell's own unknowns eliminated first."""
    space = solution.space
    u, v = space.TnT()
    integrand = grad(u) * grad(v) + reaction * u * v if reaction else grad(u) * grad(v)
    form = ng.BilinearForm(integrand * dx, symmetric=True, condense=True).Assemble()
    right = ng.LinearForm(source * v * dx).Assemble().vec
    right.data += form.harmonic_extension_trans * right
    solution.vec.data = form.mat.Inverse(space.FreeDofs(True), inverse="sparsecholesky") * right
    solution.vec.data += form.harmonic_extension * solution.vec
    solution.vec.data += form.inner_solve * right


def l_drum(order, cells):
    from netgen.geom2d import SplineGeometry

    outline = SplineGeometry()
    corners = [(0, 0), (0, 1), (-1, 1), (-1, -1), (1, -1), (1, 0)]
    points = [outline.AppendPoint(*corner, hpref=int(corner == (0, 0))) for corner in corners]
    for k in range(6):
        outline.Append(["line", points[k], points[(k + 1) % 6]], bc="wall")
    mesh = ng.Mesh(outline.GenerateMesh(maxh=1 / cells))
    mesh.RefineHP(order, 0.2)
    space = ng.H1(mesh, order=order, dirichlet="wall")
    stiffness, weight, mode = laplace(space), mass(space), ng.GridFunction(space)
    step = factors(stiffness, space) @ weight
    mode.Set(1)
    for _ in range(25):
        mode.vec.data = (step * mode.vec).Evaluate()
    return ng.InnerProduct(stiffness * mode.vec, mode.vec) / ng.InnerProduct(weight * mode.vec, mode.vec)


def cable(order, cells):
    from netgen.geom2d import SplineGeometry

    outline = SplineGeometry()
    outline.AddCircle((0, 0), 5, bc="sheath")
    outline.AddCircle((2, 0), 1, leftdomain=0, rightdomain=1, bc="core")
    mesh = ng.Mesh(outline.GenerateMesh(maxh=3 / cells))
    mesh.Curve(order)
    space = ng.H1(mesh, order=order, dirichlet="sheath|core")
    stiffness, potential = laplace(space), ng.GridFunction(space)
    potential.Set(1, definedon=mesh.Boundaries("core"))
    potential.vec.data -= factors(stiffness, space) * (stiffness * potential.vec).Evaluate()
    return ng.InnerProduct(stiffness * potential.vec, potential.vec)


def ignition(order, cells):
    from netgen.geom2d import SplineGeometry
    from ngsolve.solvers import Newton

    outline = SplineGeometry()
    outline.AddCircle((0, 0), 1, bc="wall")
    mesh = ng.Mesh(outline.GenerateMesh(maxh=0.5 / cells))
    mesh.Curve(order)
    space = ng.H1(mesh, order=order, dirichlet="wall")
    (u, v), heat = space.TnT(), ng.GridFunction(space)
    form = ng.BilinearForm((grad(u) * grad(v) - 1.5 * ng.exp(u) * v) * dx, symmetric=True)
    Newton(form, heat, inverse="sparsecholesky", printing=False)
    return heat(mesh(0, 0))


def quench(order, cells):
    """By Alexander's L-stable scheme of two stages, with equal steps."""
    from ngsolve.meshes import MakeStructured2DMesh

    mesh = MakeStructured2DMesh(nx=2 * cells, ny=2 * cells)
    space = ng.H1(mesh, order=order, dirichlet=".*")
    steps, share = 4 * order**2 * cells, 1 - 0.5**0.5
    stiffness, weight, heat = laplace(space), mass(space), ng.GridFunction(space)
    implicit = weight.CreateMatrix()
    implicit.AsVector().data = weight.AsVector() + share * 0.05 / steps * stiffness.AsVector()
    euler, stage = factors(implicit, space) @ weight, heat.vec.CreateVector()
    ones = ng.LinearForm(space.TestFunction() * dx).Assemble()
    heat.vec.data = factors(weight, space) * ones.vec
    for _ in range(steps):
        stage.data = euler * heat.vec
        stage.data = (1 / share - 1) * stage + (2 - 1 / share) * heat.vec
        heat.vec.data = euler * stage
    return heat(mesh(0.5, 0.5))


def cube(order, cells):
    from ngsolve.meshes import MakeStructured3DMesh

    mesh = MakeStructured3DMesh(hexes=True, nx=2 * cells)
    torsion = ng.GridFunction(ng.H1(mesh, order=order, dirichlet=".*"))
    condensed_solve(torsion, 0, 1)
    return torsion(mesh(0.5, 0.5, 0.5))


def pellet(order, cells):
    """A cube is blown up into the ball, since Netgen takes over a second to mesh any solid."""
    from ngsolve.meshes import MakeStructured3DMesh

    mesh = MakeStructured3DMesh(hexes=True, nx=2 * cells, mapping=lambda *point: tuple(2 * each - 1 for each in point))
    axes = (ng.x, ng.y, ng.z), (ng.y, ng.z, ng.x), (ng.z, ng.x, ng.y)
    shift = ng.GridFunction(ng.VectorH1(mesh, order=order))
    shift.Set(ng.CF(tuple(a * (ng.sqrt(1 - b * b / 2 - c * c / 2 + b * b * c * c / 3) - 1) for a, b, c in axes)))
    mesh.SetDeformation(shift)
    lack = ng.GridFunction(ng.H1(mesh, order=order, dirichlet=".*"))
    condensed_solve(lack, 9, 9)
    return 1 - lack(mesh(0, 0, 0))


if __name__ == "__main__":
    serve(globals(), orders=range(2, 9))
