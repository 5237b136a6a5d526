"""The GPU back end of the fused engine: float32 graphs, run as generated kernels and cuBLAS calls.

`lowering` rewrites a Theano graph for the GPU, using one rule of `lowering_rules` for each Op.
The rules call `elementwise`, `operations` and `recurrence`, which use `arrays` for memory and
`kernels` for compilation and launches. Kernels are written in CLUDA, a C dialect that libgpuarray
compiles for CUDA or OpenCL. No value is accumulated with atomics, so results are deterministic.

`device_rows` is the only module that can be imported without pygpu.
"""
