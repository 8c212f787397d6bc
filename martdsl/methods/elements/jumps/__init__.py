"""The term `rate * E[u(target) - u]` of each `jump`.

sizes        quadrature for the law of a jump's size
process      where a jump leads from a point, with no mesh yet
landing      the mean of the unknown after a jump, as weights of a mesh's nodes
term         its part in the residual, the Jacobian and the factors
"""
