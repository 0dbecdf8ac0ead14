"""For load balancers and monitoring."""

import asyncio

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.responses import JSONResponse

from browser_runner.errors import RunnerError
from browser_runner.service.auth import EitherService, service_of
from browser_runner.service.core import Service

router = APIRouter(tags=["health"])


@router.get("/healthz", openapi_extra={"security": []}, responses={503: {"description": "It cannot start runs."}})
async def health(request: Request) -> Response:
    """Needs no token. `warm` counts the sandboxes that are ready."""
    service = service_of(request)
    status = await _status(service)
    return JSONResponse({"status": status, "warm": service.pool.warm}, 200 if status == "ok" else 503)


async def _status(service: Service) -> str:
    if service.closing:
        return "shutting down"
    if service.pool.failure:
        return "sandboxes fail to start"
    try:
        await asyncio.wait_for(asyncio.to_thread(service.store.execute, "SELECT 1"), 5)
    except (RunnerError, TimeoutError):
        return "the database does not answer"
    return "ok"


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(service: EitherService) -> Response:
    """Prometheus metrics, for either token."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
