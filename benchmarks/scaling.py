#!/usr/bin/env python3
"""Measure how the time and the memory to import and plan a graph grow with its number of nodes.

    scaling.py --tenon build/bin/tenon [--nodes 10000 100000]

The graphs are text GraphDefs of small tensors, so that the work is all in their structure.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

Nodes = Iterator[str]


def node(name: str, op: str, inputs: list[str], **attributes: str) -> str:
    fields = [f"name: '{name}'", f"op: '{op}'", *(f"input: '{tensor}'" for tensor in inputs)]
    fields += [f"attr {{ key: '{key}' value {{ {value} }} }}" for key, value in attributes.items()]
    return f"node {{ {' '.join(fields)} }}\n"


def dimensions(*extents: int) -> str:
    return " ".join(f"dim {{ size: {extent} }}" for extent in extents)


def constant(name: str, value: float, *extents: int) -> str:
    listed = " ".join(f"float_val: {value + index}" for index in range(16 if extents else 1))
    shape = f"tensor_shape {{ {dimensions(*extents)} }}"
    return node(name, "Const", [], value=f"tensor {{ dtype: DT_FLOAT {shape} {listed} }}")


def layer(number: int, source: str, result: str) -> Nodes:
    """Five nodes, with weights of their own."""
    yield constant(f"weights{number}", number / 64, 4, 4)
    yield constant(f"bias{number}", number / 64)
    yield node(f"product{number}", "MatMul", [source, f"weights{number}"])
    yield node(f"sum{number}", "AddV2", [f"product{number}", f"bias{number}"])
    yield node(result, "Tanh", [f"sum{number}"])


def chain(count: int) -> Nodes:
    for number in range(count // 5):
        yield from layer(number, f"step{number - 1}" if number else "x", f"step{number}")


def branches(count: int) -> Nodes:
    for number in range(count // 5):
        yield from layer(number, "x", f"branch{number}")


def fan_to_sum(count: int) -> Nodes:
    yield from branches(count)
    yield node("y", "AddN", [f"branch{number}" for number in range(count // 5)])


def fan_to_stack(count: int) -> Nodes:
    yield from branches(count)
    yield node("y", "Pack", [f"branch{number}" for number in range(count // 5)])


def ladder(count: int) -> Nodes:
    """Down and up again, as in a U-Net, so that every result on the way down stays alive."""
    rungs = count // 11
    yield from chain(5 * rungs)
    for number in range(rungs):
        below = f"up{number - 1}" if number else f"step{rungs - 1}"
        yield node(f"join{number}", "Mul", [below, f"step{rungs - 1 - number}"])
        yield from layer(rungs + number, f"join{number}", f"up{number}")


def conditionals(count: int) -> Nodes:
    yield node("flag", "Placeholder", [], dtype="type: DT_BOOL", shape="shape {}")
    for number in range(count // 7):
        yield node(f"fork{number}", "Switch", [f"step{number - 1}" if number else "x", "flag"])
        yield from layer(number, f"fork{number}:1", f"taken{number}")
        yield node(f"step{number}", "Merge", [f"fork{number}", f"taken{number}"])


def elementwise_chain(count: int) -> Nodes:
    for number in range(count):
        source = f"step{number - 1}" if number else "x"
        yield node(f"step{number}", ("Tanh", "Neg", "Identity", "Sin")[number % 4], [source])


SHAPES: dict[str, Callable[[int], Nodes]] = {
    "chain": chain,
    "elementwise chain": elementwise_chain,
    "chain of conditionals": conditionals,
    "ladder": ladder,
    "fan to a sum": fan_to_sum,
    "fan to a stack": fan_to_stack,
    "fan to outputs": branches,
}


def measure(tenon: Path, device: str, nodes: Nodes) -> tuple[float, float]:
    """The processor's seconds, and the most megabytes held."""
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "model.pbtxt"
        shape = f"shape {{ {dimensions(2, 4)} }}"
        with model.open("w", encoding="utf-8") as text:
            text.write(node("x", "Placeholder", [], dtype="type: DT_FLOAT", shape=shape))
            text.write("versions { producer: 26 }\n")
            text.writelines(nodes)
        command = [str(tenon), "build", str(model), "-o", f"{scratch}/engine", "--tune", "0"]
        process = subprocess.Popen([*command, "--device", device], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit("the build failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--tenon", type=Path, required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--nodes", type=int, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    options = parser.parse_args()
    print(f"| Graph | {options.nodes[0]:,} nodes | {options.nodes[1]:,} nodes | Time | Memory |")
    print("|---|--:|--:|--:|--:|")
    for name in options.shapes:
        small, large = (
            measure(options.tenon, options.device, SHAPES[name](count)) for count in options.nodes
        )
        sizes = [f"{seconds:.2f} s, {megabytes:.0f} MB" for seconds, megabytes in (small, large)]
        ratios = [f"{after / before:.1f}x" for before, after in zip(small, large, strict=True)]
        print(f"| {' | '.join([name, *sizes, *ratios])} |", flush=True)


if __name__ == "__main__":
    main()
