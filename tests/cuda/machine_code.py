"""The kernels as NVRTC compiles them for a card, which needs no card."""

import inspect
import re
import subprocess
import tempfile
from functools import cache
from typing import NamedTuple

import numpy as np

from kleor_dist.kernels.cuda import program
from kleor_dist.kernels.partition import TILE_ROWS

CUPYS_FLAGS = ("--std=c++17", "-ftz=true", "--device-as-default-execution-space")


class Compiled(NamedTuple):
    ptx: str
    cubin: bytes
    log: str

    def resources(self):
        """Each kernel's registers, and its bytes of stack and of spills."""
        pattern = r"function '(\w+)'.*?(\d+) bytes stack.*?(\d+) bytes spill st.*?Used (\d+) reg"
        found = re.findall(pattern, self.log, re.DOTALL)
        return {name: (int(used), int(stack), int(spills)) for name, stack, spills, used in found}

    def sass(self, kernel):
        """Its instructions, by address."""
        from cuda.pathfinder import find_nvidia_binary_utility

        with tempfile.NamedTemporaryFile() as file:
            file.write(self.cubin)
            file.flush()
            command = [find_nvidia_binary_utility("nvdisasm"), "--print-code", file.name]
            text = subprocess.check_output(command, text=True)
        section = text.partition(f"\n.text.{kernel}:")[2].partition("\n//-----")[0]
        return re.findall(r"^(\.L_x_\d+):|/\*[\da-f]{4,}\*/\s+(.*?)\s*;", section, re.MULTILINE)


@cache
def compile_for(architecture, case_type="f4", probe_type="f4"):
    from cupy.cuda import compiler, nvrtc

    assert all(flag in inspect.getsource(compiler) for flag in CUPYS_FLAGS[1:])
    source = program.source(np.dtype(case_type), np.dtype(probe_type))
    unit = nvrtc.createProgram(source, "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(unit, [*CUPYS_FLAGS, f"-arch=sm_{architecture}", "--ptxas-options=-v"])
    except nvrtc.NVRTCError:
        raise AssertionError(nvrtc.getProgramLog(unit)) from None
    ptx = nvrtc.getPTX(unit)
    cubin = nvrtc.getCUBIN(unit) + b"\0"  # CuPy drops the last byte, as if it ended a string.
    return Compiled(ptx.decode(), cubin, nvrtc.getProgramLog(unit))


def instructions_a_pair(compiled, sketch_width, cell_rows=384):
    """Of the screen, for a full group with no survivors: each times the turns of its loops.

    Both ways of every branch count, so it is an upper bound.
    """
    lines = compiled.sass("screen")
    labels = {label: number for number, (label, _) in enumerate(lines) if label}
    branches = (re.fullmatch(r"@\S+ BRA.*`\((.*)\)", text) for _, text in lines)
    ends = [(labels[match[1]], number + 1) for number, match in enumerate(branches) if match]
    loops = sorted((range(*each) for each in ends if each[0] < each[1]), key=len)

    def around(opcode):
        return [loop for loop in loops if any(opcode in lines[number][1] for number in loop)]

    def inside(outer):
        return [loop for loop in loops if outer.start < loop.start and loop.stop < outer.stop]

    (multiplying, tiles, *_), (_, blocks, *_) = around("IMMA"), around("IDP")
    turns = -(-sketch_width // 32)
    times = np.array([bool(text) for _, text in lines[: tiles.stop]], float)
    times[blocks] *= program.GROUP // 8
    times[tiles] *= cell_rows / TILE_ROWS
    for loop in (*inside(blocks), multiplying):
        times[loop] *= turns
    times[inside(tiles)[-1]] = 0  # The largest loop in there appraises survivors.
    assert (len(inside(blocks)), times[multiplying].any()) == (2, True)
    return times.sum() / (program.GROUP * cell_rows)
