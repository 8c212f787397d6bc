"""The posterior of a hidden state, from its readings."""
