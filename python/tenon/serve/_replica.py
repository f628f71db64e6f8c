"""One copy of an engine, and the protocol's routes in front of it."""

import asyncio
import re
import zlib
from http import HTTPStatus

import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

import tenon
from tenon.serve import _batching, _protocol
from tenon.serve._local_ray import confine_replica
from tenon.serve._protocol import Arrays

_MODEL_ROUTE = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(/ready|/infer)?")


class _RefusedError(Exception):
    def __init__(self, status: HTTPStatus, cause: str) -> None:
        super().__init__(cause)
        self.status = status


async def _read_body(request: Request, limit: int) -> bytes:
    too_large = _RefusedError(
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the request is larger than {limit} bytes"
    )
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    encoding = request.headers.get("content-encoding", "identity")
    if encoding == "identity":
        return bytes(body)
    # This window takes the headers of both gzip and deflate.
    expander = zlib.decompressobj(32 + zlib.MAX_WBITS)
    try:
        expanded = expander.decompress(body, limit + 1)
    except zlib.error as failure:
        raise tenon.InputError(f"the body is neither gzip nor deflate: {failure}") from None
    if len(expanded) > limit:
        raise too_large
    if not expander.eof:
        raise tenon.InputError("the compressed body is cut short")
    return expanded


class Replica:
    def __init__(
        self,
        content: list["ray.ObjectRef[bytes]"],
        plugins: list[str],
        name: str,
        threads: int,
        max_batch: int,
        batch_wait: float,
        max_request_bytes: int,
    ) -> None:
        confine_replica()
        for library in plugins:
            tenon.plugin.load(library)
        device = "cuda" if ray.get_gpu_ids() else "cpu"
        self._engine = tenon.loads(ray.get(content[0]), device=device, threads=threads)
        self._output_names = [output.name for output in self._engine.outputs]
        self._name = name
        self._max_batch = max_batch
        self._max_request_bytes = max_request_bytes
        batched = serve.batch(max_batch_size=max_batch, batch_wait_timeout_s=batch_wait)
        self._run = batched(self._run_all)

    async def _run_all(self, requests: list[Arrays]) -> list[Arrays | Exception]:
        return await asyncio.to_thread(_batching.run_all, self._engine, requests, self._max_batch)

    async def _infer(self, request: Request) -> Response:
        inference = _protocol.read_request(
            await _read_body(request, self._max_request_bytes),
            request.headers.get(_protocol.HEADER_LENGTH),
            self._output_names,
        )
        outcome = await self._run(inference.inputs)
        if isinstance(outcome, Exception):
            raise outcome
        body, header_length = _protocol.write_response(self._name, inference, outcome)
        if header_length is None:
            return Response(body, media_type="application/json")
        headers = {_protocol.HEADER_LENGTH: str(header_length)}
        return Response(body, headers=headers, media_type="application/octet-stream")

    async def _route(self, request: Request) -> Response:
        path = request.url.path.rstrip("/")
        model = _MODEL_ROUTE.fullmatch(path)
        if model and (model[1] != self._name or model[2] not in (None, "1")):
            raise _RefusedError(
                HTTPStatus.NOT_FOUND, f"this server has only version 1 of the model '{self._name}'"
            )
        match request.method, model[3] if model else path:
            case "POST", "/infer" if model:
                return await self._infer(request)
            case "GET", None:
                return JSONResponse(_protocol.model_metadata(self._name, self._engine))
            case "GET", "/ready" if model:
                return JSONResponse({"name": self._name, "ready": True})
            case "GET", "/v2/health/live":
                return JSONResponse({"live": True})
            case "GET", "/v2/health/ready":
                return JSONResponse({"ready": True})
            case "GET", "/v2":
                extensions = ["binary_tensor_data"]
                return JSONResponse(
                    {"name": "tenon", "version": tenon.__version__, "extensions": extensions}
                )
        raise _RefusedError(HTTPStatus.NOT_FOUND, f"there is no route {request.method} {path}")

    async def __call__(self, request: Request) -> Response:
        try:
            return await self._route(request)
        except _RefusedError as refusal:
            return JSONResponse({"error": str(refusal)}, refusal.status)
        except tenon.InputError as failure:
            return JSONResponse({"error": str(failure)}, HTTPStatus.BAD_REQUEST)
        except (tenon.Error, tenon.InternalError, MemoryError) as failure:
            return JSONResponse({"error": str(failure)}, HTTPStatus.INTERNAL_SERVER_ERROR)
