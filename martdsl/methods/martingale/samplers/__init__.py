"""Where the network is trained.

region.py      where the solution matters, found by `pilot.py` where that takes paths
sampler.py     what a sampler is
batches.py     a round's rows, and the weights that make their residuals comparable
steady.py      for one function without time
evolution.py   for one function with time
modes.py       for several eigenfunctions
"""
