"""The recurrence Ops on the GPU.

A kernel's source is concatenated from three files: the cell's arithmetic (cell.cl), the memory
accesses of one pass (forward.cl or backward.cl), and a schedule (tiled.cl, merged.cl or
cublas.cl). `schedules` selects and launches the schedule, and `passes` prepares the arrays.
"""

from lasagne_daps.common.runtime.gpu.recurrence.passes import run_backward, run_forward

__all__ = ["run_backward", "run_forward"]
