"""What can be read off the kernels that a card would run, and what CuPy does without one."""

import inspect
import shutil

import pytest

import kleor_dist as kd
from kleor_dist.errors import DeviceError
from kleor_dist.kernels.cuda import program
from tests.cuda.machine_code import compile_for, instructions_a_pair

cupy = pytest.importorskip("cupy", reason="CuPy is for Linux")


@pytest.mark.parametrize(
    "variant", [(80,), (90,), (90, "f4", "f8"), (90, "f8", "f8"), (120,)], ids=str
)
def test_no_kernel_spills_or_flushes_a_feature(variant):
    compiled = compile_for(*variant)
    resources = compiled.resources()
    assert len(resources) == 9
    assert {each[1:] for each in resources.values()} == {(0, 0)}
    assert resources["screen"][0] * program.BLOCK_THREADS * program.SCREEN_BLOCKS <= 2**16
    assert "cvt.ftz.f64.f32" not in compiled.ptx
    assert "warning" not in compiled.log


@pytest.mark.parametrize("sketch_width", [32, 256])
def test_the_screen_takes_under_one_instruction_a_pair(sketch_width):
    assert 0.2 < instructions_a_pair(compile_for(90), sketch_width) < 1


def test_the_stand_in_has_only_what_cupy_has():
    from tests.cuda import stand_in

    ours = stand_in.Cupy()
    functions = [name for name, _ in inspect.getmembers(stand_in.Cupy) if not name.startswith("_")]
    assert all(hasattr(cupy, name) for name in functions)
    assert all(hasattr(cupy.cuda, name) for name in vars(ours.cuda))
    assert all(hasattr(cupy.cuda.Device, name) for name in ("attributes", "mem_info", "id"))
    assert all(hasattr(cupy.cuda.Stream.null, name) for name in ("record", "__enter__"))


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="there is a GPU")
def test_without_a_driver_the_message_says_so(data, store):
    with pytest.raises(DeviceError, match="reaching the driver failed"):
        kd.build_index(data.cases, store, device="cuda")
