"""Problems whose paths end: at the time of the data, or on a Dirichlet face.

survey.py        a first look in NumPy, which gives the plan
hidden.py        what the data hold far from the usual paths
lanes.py         the training paths
nonlinearity.py  what a correction along paths leaves out
values.py        the task, which chooses between plain paths and those that correct the network
checking.py      the reports at points, from fresh paths
sensitivity.py   their derivatives by parameters
"""
