"""Serves an engine on Ray Serve, over the Open Inference Protocol. It needs `tenon-rt[ray]`.

tenon.serve.run("digits.tenon", name="digits", replicas=2, max_batch=32)
"""

from tenon.serve._deployment import application, run, shutdown
from tenon.serve._local_ray import start_ray

__all__ = ["application", "run", "shutdown", "start_ray"]
