"""The method `deepmartnet`: Cai's losses as they were published, on the same ansatz and with the same check.

loss.py              the four losses
adam.py              their training
control_network.py   the second network of a control problem
"""
