"""The form of the solution: `lift + sum(gate * network(features))`, which meets some conditions for any weights.

The lift, the gates and the features are pieces: functions of x with their jets, which hold data and no weights.

piece.py         what a piece is, and the tagged tree that a run stores
algebra.py       sums, products and the like of pieces
chart.py         the standardised coordinates, and `coordinates.py` the features made of them
walls.py         level functions of the faces, and gates that vanish on them
time.py          powers of time, and kinks that blur with it
envelope.py      how a bound state decays
values.py        first guesses at a value function
bank.py, products.py   the part that is linear in its weights
network.py       `Ansatz`, which holds all these, and the network's forward and backward passes
"""
