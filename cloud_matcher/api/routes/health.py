"""Routes for liveness and readiness probes, and for Prometheus."""

from http import HTTPStatus

from fastapi import Request, Response
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from cloud_matcher.access.enums import Role
from cloud_matcher.api.auth import create_router
from cloud_matcher.metrics import ReadinessChecks

ROUTERS = public, viewer = create_router(None, "health"), create_router(Role.VIEWER, "health")


@public.get("/healthz")
async def check_health() -> dict[str, bool]:
    """Report that the process is running."""
    return {"alive": True}


@public.get("/readyz")
async def check_readiness(request: Request, response: Response) -> dict[str, bool]:
    """Return status 503 unless the database, the broker and the site's model are available."""
    checks: ReadinessChecks = request.app.state.checks
    results = {name: check() for name, check in checks.required.items()}
    if not all(results.values()):
        response.status_code = HTTPStatus.SERVICE_UNAVAILABLE
    return results | {name: check() for name, check in checks.advisory.items()}


@viewer.get("/metrics", response_class=Response)
def read_metrics(request: Request) -> Response:
    metrics: CollectorRegistry = request.app.state.metrics
    encode, content_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(metrics), media_type=content_type)
