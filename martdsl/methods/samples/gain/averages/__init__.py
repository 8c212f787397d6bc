"""Better values for `expect` than the samples' plain mean, and what may lie beyond the samples.

means.py   puts the two together for each column of the integrands
stein.py   control variates, where a table comes with the score of its density
tails.py   rare events and heavy tails, by importance sampling where the density has a formula
"""
