"""Run each benchmark in its own process, and print and save the measurements."""

import argparse
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from multiprocessing import get_context
from typing import Any

from experiments.bench.instruction_sets import (
    describe_instruction_sets,
    get_avx2_environment,
    read_processor_flags,
)
from experiments.bench.timing import run_benchmark_module
from lasagne_daps.audit.provenance import describe_machine, get_commit
from lasagne_daps.common.files import write_json

BENCHMARKS = ("daps", "wsdec", "c3d", "dinov2", "scaling", "jobs")


def main() -> None:
    """Run the benchmarks that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=BENCHMARKS, help="run one benchmark (default: all)")
    parser.add_argument(
        "--isa",
        choices=("native", "avx2"),
        default="native",
        help="the widest instruction set for us and the baselines (default: the processor's)",
    )
    parser.add_argument("--json", default="runs/bench.json", help="the output file")
    arguments, flags = parser.parse_args(), read_processor_flags()
    if arguments.isa == "avx2":
        try:
            os.environ.update(get_avx2_environment(flags))
        except ValueError as error:
            parser.error(str(error))

    machine = describe_machine("torch", "onnxruntime")
    instruction_sets = _run_in_new_process(describe_instruction_sets, flags)
    print(f"{machine['processor']}, {machine['cores']} cores, --isa {arguments.isa}")
    for library, instruction_set in instruction_sets.items():
        print(f"  {library:<20}{instruction_set}", flush=True)
    machine |= {"isa": arguments.isa, "instruction_sets": instruction_sets}

    results = {"version": 1, "commit": get_commit(), "machine": machine}
    for name in [arguments.only] if arguments.only else BENCHMARKS:
        measurements = _run_in_new_process(run_benchmark_module, name)
        print(f"\n{name}", *measurements, sep="\n", flush=True)
        results[name] = [asdict(measurement) for measurement in measurements]
        write_json(arguments.json, results)  # An interruption keeps the finished parts.


def _run_in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` in a new interpreter, whose libraries read the environment as they load."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    main()
