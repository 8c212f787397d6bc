"""Networks, batches and runs follow the device."""

from dataclasses import replace
from types import SimpleNamespace

from martdsl.methods.martingale.training import sizing

HEAT = """
domain x in R^{0}
time t in [0, 1]
unknown u
equation diff(u, t) = laplacian(u)
initial u = exp(-norm(x)^2/{0})
report centre = u at t = 1, x = 0
"""


def on_each_device(untrained, dimension, size=sizing.SIZES[0]):
    model = untrained(HEAT.format(dimension))[0]
    programs = (replace(model.program, backend=SimpleNamespace(device=device)) for device in ("cpu", "cuda"))
    return [sizing.resized(replace(model, program=program), size) for program in programs]


def test_a_gpu_gets_more_rows_and_paths_and_a_larger_network(untrained):
    cpu, gpu = on_each_device(untrained, 2, sizing.SIZES[-1])
    assert sizing.row_count(gpu, 400) == 8 * sizing.row_count(cpu, 400)
    assert sizing.row_count(gpu, 4000) * 4000 <= sizing.GPU_ENTRIES
    assert sizing.path_counts(gpu) == (16 * sizing.path_counts(cpu)[0],) * 2
    assert (sizing.larger_size(cpu), sizing.larger_size(gpu)) == (None, sizing.GPU_SIZE)


def test_in_many_dimensions_the_host_s_arrays_stay_small(untrained):
    cpu, gpu = on_each_device(untrained, 1000)
    lanes, chunk = sizing.path_counts(gpu)
    assert sizing.path_counts(cpu)[0] < lanes <= sizing.HOST_ENTRIES / 1000
    assert sizing.row_count(cpu, 400) < sizing.row_count(gpu, 400) <= sizing.HOST_ENTRIES / 1000
    assert lanes % chunk == chunk % 24 == 0  # paths that share their noise must not be parted
