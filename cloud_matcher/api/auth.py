"""Authentication, role checks and body size limits, all enforced before the body is read."""

import asyncio
import hmac
from collections.abc import Callable, Coroutine
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import Annotated, Any, ClassVar

from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request, Response
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict

from broker.runtime import start_call
from cloud_matcher.access.enums import Role
from cloud_matcher.db.operators import Operator
from cloud_matcher.errors import DatabaseError
from cloud_matcher.services import operators, sessions
from cloud_matcher.services.context import ProvisioningContext, ServiceContext
from cloud_matcher.services.outcome import report_partial_outcome
from cloud_matcher.services.overrides import DATABASE_TIMEOUT_SECONDS, LOOKUP_TIMEOUT_SECONDS

MAX_BODY_BYTES = 64 * 2**10
MAX_UPLOAD_BYTES = 4 * 2**30

RouteHandler = Callable[[Request], Coroutine[Any, Any, Response]]
_FindOperator = Callable[[ServiceContext, str], Operator | None]

_bearer = HTTPBearer(auto_error=False, description="A token from `doorward token add`.")


class RequestBody(BaseModel):
    """Rejects unknown fields: ignoring a misspelt one could grant more access than intended."""

    model_config = ConfigDict(extra="forbid")


class AuthenticatedRoute(APIRoute):
    role: ClassVar[Role | None]
    """The minimum role. None allows unauthenticated requests."""

    max_body_bytes: ClassVar[int] = MAX_BODY_BYTES
    accepts_copied_login: ClassVar[bool] = False
    """Whether the centre's copy of the sessions and tokens will do during a Postgres outage."""

    def get_route_handler(self) -> RouteHandler:
        handle_request = super().get_route_handler()

        async def check_and_handle(request: Request) -> Response:
            request.state.context = context = request.app.state.context
            _reject_cross_site_request(request)
            if self.role:
                operator = await authorise_request(
                    request, self.role, accepts_copy=self.accepts_copied_login
                )
                request.state.context = replace(context, actor=operator.name)
            if "transfer-encoding" in request.headers:
                raise HTTPException(HTTPStatus.LENGTH_REQUIRED, "send a Content-Length")
            if int(request.headers.get("content-length", 0)) > self.max_body_bytes:
                message = f"the body is over the limit of {self.max_body_bytes:,} bytes"
                raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
            with report_partial_outcome():
                return await handle_request(request)

        return check_and_handle


def create_router(
    role: Role | None,
    tag: str,
    max_body_bytes: int = MAX_BODY_BYTES,
    *,
    accepts_copied_login: bool = False,
) -> APIRouter:
    """Create a router whose routes require `role` or a higher one."""
    route_class = type(
        "Route",
        (AuthenticatedRoute,),
        {
            "role": role,
            "max_body_bytes": max_body_bytes,
            "accepts_copied_login": accepts_copied_login,
        },
    )
    dependencies = [Depends(_reject_unknown_parameters)]
    if role:
        dependencies.append(Depends(_bearer))
    forbidden = {"description": f"Needs the {role} role"}
    return APIRouter(
        route_class=route_class,
        tags=[tag],
        dependencies=dependencies,
        responses={HTTPStatus.FORBIDDEN.value: forbidden} if role else {},
    )


def get_cookie_name(request: Request) -> str:
    """Return a per-site name: cookies are not scoped by port, and a host may run several sites."""
    prefix = "__Host-" if request.url.scheme == "https" else ""
    context: ProvisioningContext = request.app.state.context
    return f"{prefix}doorward-{context.keys.site_id}"


def get_session_secret(request: Request) -> str:
    return request.cookies.get(get_cookie_name(request), "")


async def authorise_request(request: Request, role: Role, *, accepts_copy: bool) -> Operator:
    """Return the request's operator, or raise HTTPException unless they have `role`."""
    request.state.is_login_copied = False
    operator = await _authenticate_operator(request, accepts_copy=accepts_copy)
    if not operator.role.covers(role):
        raise HTTPException(HTTPStatus.FORBIDDEN, f"this needs the {role} role")
    request.state.operator = operator
    return operator


async def _find_operator(
    request: Request, secret: str, query: _FindOperator, read_copy: _FindOperator | None
) -> Operator | None:
    """Call `query` with a timeout, since blocked requests would use up a browser's connections."""
    context: ServiceContext = request.app.state.context
    is_unavailable = context.database.is_unavailable
    call = asyncio.wrap_future(start_call(partial(query, context, secret)))
    call.add_done_callback(lambda done: done.cancelled() or done.exception())  # mark as retrieved
    if read_copy:
        await asyncio.wait([call], timeout=LOOKUP_TIMEOUT_SECONDS)
        if not call.done() or isinstance(call.exception(), DatabaseError):
            if operator := read_copy(context, secret):
                request.state.is_login_copied = True
                return operator
            if is_unavailable:
                return None
    timeout = LOOKUP_TIMEOUT_SECONDS if is_unavailable else DATABASE_TIMEOUT_SECONDS
    await asyncio.wait([call], timeout=timeout)
    if not call.done():
        raise DatabaseError("database: it is not answering")
    return call.result()


async def _authenticate_operator(request: Request, *, accepts_copy: bool) -> Operator:
    """Return the operator of the bearer token or, for the console, of the session cookie."""
    context: ServiceContext = request.app.state.context
    operator, message = None, "send a bearer token"
    if token := await _bearer(request):
        read_copy = operators.find_copied_token if accepts_copy else None
        operator = await _find_operator(
            request, token.credentials, operators.authenticate_token, read_copy
        )
        message = "the token is unknown, expired or revoked"
    elif secret := get_session_secret(request):
        read_copy = sessions.find_copied_session if accepts_copy else None
        operator = await _find_operator(request, secret, sessions.authenticate_session, read_copy)
        message = "your session has ended; sign in again"
        csrf_token = request.headers.get("x-csrf-token", "").encode()
        is_forged = not hmac.compare_digest(
            csrf_token, sessions.compute_csrf_token(context, secret).encode()
        )
        if operator and request.method != "GET" and is_forged:
            raise HTTPException(HTTPStatus.FORBIDDEN, "this page is out of date; load it again")
    if not operator:
        raise HTTPException(HTTPStatus.UNAUTHORIZED, message, {"www-authenticate": "Bearer"})
    return operator


def _reject_cross_site_request(request: Request) -> None:
    """Allow other origins only GET navigations. This also prevents login CSRF."""
    headers = request.headers
    is_navigation = request.method == "GET" and headers.get("sec-fetch-mode") == "navigate"
    if headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_navigation:
        raise HTTPException(HTTPStatus.FORBIDDEN, "that request came from another site")


async def _reject_unknown_parameters(request: Request) -> None:
    """Reject undeclared query parameters: a misspelt filter would widen the request's scope."""
    declared = {parameter.alias for parameter in get_flat_params(request.scope["route"].dependant)}
    if unknown := sorted(request.query_params.keys() - declared):
        raise HTTPException(
            HTTPStatus.UNPROCESSABLE_ENTITY, f"there is no parameter {unknown[0]!r}"
        )


async def _get_context(request: Request) -> ProvisioningContext:
    context: ProvisioningContext = request.state.context
    return context


ContextDependency = Annotated[ProvisioningContext, Depends(_get_context)]
RecordId = Annotated[int, Path(ge=0, lt=2**62)]
PageLimit = Annotated[int, Query(ge=1, le=1000)]
PageCursor = Annotated[
    int | None, Query(ge=0, lt=2**62, description="The number of the previous page's last item.")
]
