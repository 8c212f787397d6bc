"""Drawing points, on the host.

points.py       uniformly inside a domain, and on its boundary
laws.py         from mixtures of normal and uniform laws
mass.py         where the mass of a density given by a formula lies, and whether it is finite
densities.py    from such a density, by tempering
quadrature.py   weighted points for an integral over the domain
"""
