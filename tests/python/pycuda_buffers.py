"""An old script's buffers and streams: PyCUDA's own where it works, and else the stand-in's."""

from pathlib import Path

import numpy as np
import pycuda.autoinit
import pycuda.driver as cuda
import tensorrt as trt

import tenon

DIGITS = Path(__file__).resolve().parents[2] / "examples" / "digits"

images = np.load(DIGITS / "images.npy")[:4].astype(np.float32)
on_cpu = tenon.build(DIGITS / "model.pb", device="cpu", shapes={"image": [(1, 4), 8, 8, 1]}, tune=0)
expected = on_cpu.run(images)["probabilities"]


def check(engine):
    context, stream = engine.create_execution_context(), cuda.Stream()
    source = cuda.pagelocked_empty(images.shape, np.float32)
    found = cuda.pagelocked_empty(expected.shape, np.float32)
    buffers = [cuda.mem_alloc(source.nbytes), cuda.mem_alloc(found.nbytes)]
    for batch, order in (4, [0, 1, 2, 3]), (3, [2, 0, 3, 1]):
        source[...] = images[order]
        cuda.memcpy_htod_async(buffers[0], source, stream)
        assert context.execute_async(batch, [int(one) for one in buffers], stream.handle)
        cuda.memcpy_dtoh_async(found, buffers[1], stream)
        stream.synchronize()
        np.testing.assert_allclose(found[:batch], expected[order][:batch], atol=1e-5)
    cuda.memcpy_htod(buffers[0], images[::-1].copy())
    assert context.execute(1, buffers)
    cuda.memcpy_dtoh(found, buffers[1])
    np.testing.assert_allclose(found[0], expected[-1], atol=1e-5)


logger = trt.Logger()
builder, parser = trt.Builder(logger), trt.UffParser()
builder.max_batch_size = 4
network = builder.create_network()
parser.register_input("image", (1, 8, 8))
assert parser.parse_buffer(tenon.Model.load(DIGITS / "model.pb").serialize("uff"), network)
built = builder.build_cuda_engine(network)
check(built)
check(trt.Runtime(logger).deserialize_cuda_engine(on_cpu.dumps()))

# Scripts with threads make a context of their own.
own_context = pycuda.autoinit.device.make_context()
check(built)
own_context.pop()
print(f"right with {cuda.__name__} on {built._engine.device}")
