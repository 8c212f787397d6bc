"""Classes and clusters, on a table's graph of nearest neighbours. All of it runs in SciPy.

labelling.py   the driver
classes.py     a Poisson equation with the labels as its source
clusters.py    k-means on the slowest modes of the graph's walk
borders.py     redraws the borders of clusters that touch
"""
