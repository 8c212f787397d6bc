"""Meshes in one to three dimensions, whose faces follow every level set that the file states.

element     Lagrange polynomials of any order on the unit cube or simplex, with their quadrature
cells       the cells of a mesh at one order: enough to evaluate a function, and what a run stores
grid        a product of intervals, which serves when every level set is a coordinate plane
levels      the other level sets: their values, and projection onto them
simplices   triangles or tetrahedra, cut along those and curved to fit
"""
