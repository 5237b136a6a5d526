"""Reference implementations of the papers' equations, in float64 NumPy.

They share no code with the models. The audit and the tests compare the models with them.
"""
