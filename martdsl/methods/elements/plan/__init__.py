"""The first mesh, from the file alone.

stated      the file's coefficients and data, as functions of position
reach       how fast a disturbance fades along a line
extent      the box to be meshed, and the lines that the problem's own lengths ask for
features    roots, poles and level sets of any function
layout      adds the file's switches and narrow features, and makes the mesh
"""
