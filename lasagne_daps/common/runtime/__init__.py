"""Execution of Theano graphs: device selection, code generation, and the CPU and GPU back ends."""
