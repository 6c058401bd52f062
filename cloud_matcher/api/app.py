"""Builds the FastAPI application, and maps exceptions to HTTP responses."""

import errno
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry

from cloud_matcher.access.enums import Role
from cloud_matcher.api.auth import create_router
from cloud_matcher.api.middleware import SecurityHeadersMiddleware
from cloud_matcher.api.routes import (
    alarms,
    audit,
    doors,
    events,
    faces,
    health,
    models,
    operators,
    people,
    rules,
)
from cloud_matcher.errors import (
    AuthenticationError,
    CentreError,
    ConflictError,
    DatabaseError,
    NotFoundError,
    PartialOutcomeError,
    RateLimitError,
    StorageError,
    UnknownCommitError,
)
from cloud_matcher.metrics import ReadinessChecks
from cloud_matcher.services.context import ServiceContext
from model_registry.errors import ModelError

API_PREFIX = "/api/v1"
_STATUS_BY_ERROR: dict[type[Exception], HTTPStatus] = {
    NotFoundError: HTTPStatus.NOT_FOUND,
    ConflictError: HTTPStatus.CONFLICT,
    AuthenticationError: HTTPStatus.FORBIDDEN,
    RateLimitError: HTTPStatus.TOO_MANY_REQUESTS,
    DatabaseError: HTTPStatus.SERVICE_UNAVAILABLE,
    StorageError: HTTPStatus.SERVICE_UNAVAILABLE,
    UnknownCommitError: HTTPStatus.GATEWAY_TIMEOUT,
    PartialOutcomeError: HTTPStatus.INTERNAL_SERVER_ERROR,
}

_APP_OPTIONS: dict[str, Any] = {
    # FastAPI's documentation pages are unauthenticated, and load scripts from the internet.
    "openapi_url": None,
    "telemetry": {"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
}

_openapi_router = create_router(Role.VIEWER, "description")


@_openapi_router.get("/openapi.json")
def describe_api(request: Request) -> dict[str, Any]:
    app: FastAPI = request.app
    return app.openapi()


def create_app(
    context: ServiceContext, metrics: CollectorRegistry, checks: ReadinessChecks
) -> FastAPI:
    app = FastAPI(
        title="Doorward",
        version=version("doorward"),
        description="A person, door or other entity is identified by its id or its name.",
        **_APP_OPTIONS,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={
            CentreError: _handle_service_error,
            ModelError: _handle_service_error,
            OSError: _handle_os_error,
            RequestValidationError: _handle_validation_error,
        },
    )
    app.add_middleware(SecurityHeadersMiddleware)
    app.state.context, app.state.metrics, app.state.checks = context, metrics, checks
    for module in (faces, people, rules, doors, events, alarms, audit, operators, models):
        for router in module.ROUTERS:
            app.include_router(router, prefix=API_PREFIX)
    for router in (_openapi_router, *health.ROUTERS):
        app.include_router(router)
    return app


def create_monitoring_app(metrics: CollectorRegistry, checks: ReadinessChecks) -> FastAPI:
    """Create a matcher's health app. Its metrics cover only that process, and need no token."""
    app = FastAPI(**_APP_OPTIONS)
    app.state.metrics, app.state.checks = metrics, checks
    app.get("/healthz")(health.check_health)
    app.get("/readyz")(health.check_readiness)
    app.get("/metrics")(health.read_metrics)
    return app


def get_http_status(error: Exception) -> HTTPStatus:
    return _STATUS_BY_ERROR.get(type(error), HTTPStatus.UNPROCESSABLE_ENTITY)


async def _handle_service_error(_: Request, error: CentreError | ModelError) -> JSONResponse:
    body: dict[str, object] = {"detail": _replace_surrogates(str(error))}
    if isinstance(error, PartialOutcomeError):
        body["took_effect"] = True
    return JSONResponse(body, get_http_status(error))


async def _handle_os_error(_: Request, error: OSError) -> JSONResponse:
    if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
        raise error
    detail = f"the centre cannot write to its disk: {error.strerror}"
    return JSONResponse({"detail": detail}, HTTPStatus.INSUFFICIENT_STORAGE)


async def _handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
    # FastAPI's default response quotes the input, which may be a PIN.
    messages = (
        f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors()
    )
    return JSONResponse(
        {"detail": _replace_surrogates("; ".join(messages))}, HTTPStatus.UNPROCESSABLE_ENTITY
    )


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()
