"""The memory of models on a Cortex-M4, beside TFLite Micro's arena: `python benchmarks/microcontroller.py MODEL...`.

The stack is measured on an emulated board, so this needs the programs that .ci/run installs.
"""

import re
import sys
import tempfile
from pathlib import Path

import zeropoint
from zeropoint.tools.deploy.export import export

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.emulators import MACHINES, call

# It paints the memory below its own frame, runs the model on zeros, and finds the lowest byte that changed.
STACK_GAUGE = r"""
#include <stdio.h>
#include "net.h"
static _Alignas(NET_ARENA_ALIGNMENT) char arena[NET_ARENA_BYTES], x[NET_INPUT0_BYTES], y[NET_OUTPUT0_BYTES];
int main(void) {
    const void *inputs[] = {x};
    void *outputs[] = {y};
    volatile unsigned char *top;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    int depth = 1 << 16;
    for (int i = 1; i <= depth; i++) top[-i] = 0xA5;
    if (net_run(inputs, outputs, arena)) return 1;
    while (top[-depth] == 0xA5) depth--;
    printf("%d", depth);
}
"""
TFLM = "import sys, tflite_micro as t; t.runtime.Interpreter.from_file(sys.argv[1]).print_allocations()"


def row(path: Path, folder: Path) -> list[int]:
    graph, board = zeropoint.read(path), MACHINES["cortex-m4"]
    result = export(graph, board.target)
    result.write(folder)
    (folder / "gauge.c").write_text(STACK_GAUGE)
    board.link(folder, "-O1", "gauge.c", "net.o")
    code = int(re.search(r"\.text +(\d+)", call("arm-none-eabi-size", "-A", folder / "net.o"))[1])
    theirs = int(re.search(r"Arena allocation total (\d+)", call(sys.executable, "-c", TFLM, path))[1])
    tensors = sum(value.type.nbytes for value in graph.inputs + graph.outputs)
    stack = int(board.start(folder))
    return [result.arena_bytes, tensors, stack, theirs, code, result.constant_bytes, path.stat().st_size]


def main(paths: list[str]) -> None:
    print("| Model | Arena | Input and output | Stack | TFLite Micro's arena | Code | Constants | The .tflite file |")
    print("|---|" + "--:|" * 7)
    for path in map(Path, paths):
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {path.stem} |", *(f"{size:,} |" for size in row(path, Path(folder))))


if __name__ == "__main__":
    main(sys.argv[1:])
