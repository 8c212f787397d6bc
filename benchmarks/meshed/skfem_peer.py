"""Two of the problems on scikit-fem. Its curved cells are quadratic, and so are its solid ones."""

import numpy as np
import skfem
from skfem.models import laplace, unit_load
from tuning import serve

TRIANGLES = {2: skfem.ElementTriP2, 3: skfem.ElementTriP3, 4: skfem.ElementTriP4}


def cube(order, cells):
    """The order picks the kind of cell: 2 for tetrahedra, 3 for hexahedra."""
    if order > 3:
        return np.nan
    kind, element = (skfem.MeshTet, skfem.ElementTetP2) if order == 2 else (skfem.MeshHex, skfem.ElementHex2)
    even = np.linspace(0, 1, 2 * cells + 1)
    basis = skfem.Basis(kind.init_tensor(even, even, even), element())
    system = skfem.condense(laplace.assemble(basis), unit_load.assemble(basis), D=basis.get_dofs())
    torsion = skfem.solve(*system, solver=skfem.solver_iter_pcg(rtol=1e-9))
    return torsion[np.linalg.norm(basis.doflocs - 0.5, axis=0).argmin()]


def ignition(order, cells):
    mesh = skfem.MeshTri2.init_circle(1 + int(np.log2(cells)))
    basis = skfem.Basis(mesh, TRIANGLES[order]())
    stiffness, heat, wall = laplace.assemble(basis), basis.zeros(), basis.get_dofs()
    source = skfem.LinearForm(lambda v, w: w.rate * v)
    slope = skfem.BilinearForm(lambda u, v, w: w.rate * u * v)
    for _ in range(5):
        rate = 1.5 * np.exp(basis.interpolate(heat))
        residual = source.assemble(basis, rate=rate) - stiffness @ heat
        heat += skfem.solve(*skfem.condense(stiffness - slope.assemble(basis, rate=rate), residual, D=wall))
    return heat[np.linalg.norm(mesh.p[:, : mesh.nvertices], axis=0).argmin()]


if __name__ == "__main__":
    serve(globals(), orders=(2, 3, 4))
