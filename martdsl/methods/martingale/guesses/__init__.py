"""What is guessed of the solution before training. All but `wells.py` are special cases, which one setting turns off.

Most are a function `propose(draft)`, which `planner.py` lists:

wall_exponents.py    how an eigenfunction vanishes at a wall where a coefficient has a pole
corners.py           polar coordinates round a corner at which the solution is singular
power_law.py, lqr.py   first value functions, which also steer the pilot paths
extremum.py          data that follow the least or the greatest coordinate
log_axes.py          axes that are read by their logarithm, as prices are
moving_kinks.py      kinks that the drift carries off
boundary_layers.py   layers that spread from faces whose conditions the data do not meet
channels.py          sums of one function over the entries of a vector

These come before there is a draft, or after:

symmetry.py          rotations and permutations that leave the problem as it is
wide_box.py          a box so wide that an eigenfunction needs an envelope within it
moving_frame.py      a frame that moves with the paths
wells.py             where a bound state lives
products.py          smooth modes in few dimensions, without training
"""
