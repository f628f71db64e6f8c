"""Serves an engine on Ray Serve, over the Open Inference Protocol. It needs `tenon-rt[ray]`.

tenon.serve.run("digits.tenon", name="digits", replicas=2, max_batch=32)
"""

try:
    from tenon.serve._deployment import application, run, shutdown
    from tenon.serve._local_ray import start_ray
except ModuleNotFoundError as missing:
    missing.add_note("tenon.serve needs Ray Serve, which comes with the extra tenon-rt[ray]")
    raise

__all__ = ["application", "run", "shutdown", "start_ray"]
