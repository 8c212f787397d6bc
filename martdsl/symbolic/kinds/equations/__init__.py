"""The stages for a differential equation, written out or derived from dynamics.

normal_form  any arrangement, as diffusion, lower-order terms and an eigenvalue's weight
boundary     the `boundary` lines
evolution    data in time, `guess` and `start`
equation     the coefficients, and the equation's structure
obstacle     `max(PDE, g - u) = 0`, and `stop`
jumps        `jump` and `regime`
flux         what stays continuous where a coefficient jumps
weighted     a density's weighted Laplacian
reading      one `equation`, handed to the stages above
system       several
control, constraints, bellman   a control or stopping problem, and its Bellman equation
"""
