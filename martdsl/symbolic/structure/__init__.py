"""What can be read off an expression.

ranges      interval bounds over the domain
smoothness  `is_smooth`: continuously differentiable
switches    where it has a kink, a jump or a pole
features    `pick_features` and `pick_channels`: what a solution is likely to depend on
jets        `with_derivatives`: NAME, NAME_gradient and NAME_curvature
control     a Hamiltonian's derivatives in the controls, and its minimiser
"""
