"""Who may call the server: the API key, the read key, users' tokens, and the pages and hosts that it answers."""

import ipaddress
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any

import jwt
from fastapi import APIRouter, Depends, HTTPException, Request
from fastapi.responses import JSONResponse
from fastapi.security import APIKeyHeader, HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from trierec.data.ids import id_text
from trierec.errors import TrieRecError
from trierec.queries.request import ListRequest
from trierec.serving.routes import REFUSALS, JsonRoute, Problem

SHORTEST_SECRET = 32
"""RFC 7518 asks for a key as long as the hash. A shorter one could be found from any token by trying."""

VISITOR = "trierec_visitor"
"""The claim that marks a token which the server gave out itself."""


@dataclass(frozen=True)
class Caller:
    """What a request's credentials show: whether they open everything, or else the one user whom they stand for."""

    is_trusted: bool
    user: str | None = None
    is_visitor: bool = False


class Access:
    """The credentials that a server accepts. With none, it is open. `create_app` describes the arguments.

    Attributes:
        origins: The origins whose pages may call the server, as browsers send them.
        refusals: What a guarded route adds to its OpenAPI description.

    Raises:
        TrieRecError: A key, the secret or an origin is malformed, or they would open more than they seem to.
    """

    def __init__(
        self,
        api_key: str | None = None,
        read_key: str | None = None,
        token_secret: str | None = None,
        cors: Sequence[str] = (),
        unsafe_no_key: bool = False,
    ) -> None:
        given = {"API key": api_key, "read key": read_key, "token secret": token_secret}
        for name, key in given.items():
            if key is not None and not (isinstance(key, str) and re.fullmatch(r"[!-~]+", key)):
                raise TrieRecError(f"The {name} is empty or has spaces or characters outside ASCII. Choose another.")
        if read_key is not None and read_key in (api_key, token_secret):
            other = "API key" if read_key == api_key else "token secret"
            raise TrieRecError(f"The read key equals the {other}, which every visitor would then have. Choose another.")
        if token_secret is not None and len(token_secret) < SHORTEST_SECRET:
            raise TrieRecError(f"The token secret needs {SHORTEST_SECRET} characters. Make one: openssl rand -hex 24")
        self._api_key, self._read_key, self._secret = api_key, read_key, token_secret
        self.is_open, self.origins = not any(given.values()), _read_origins(cors)
        if self.is_open and "*" in self.origins and not unsafe_no_key:
            raise TrieRecError("Without a key, --cors '*' lets any web page read and change the model. Set an API key.")
        unknown = {"model": Problem, "description": "The key or the token is missing, wrong or expired."}
        self.refusals: dict[int | str, Any] = {} if self.is_open else {401: unknown}

    def is_trusted(self, request: Request) -> bool:
        """Tell whether a request may do everything."""
        return self.is_open or _has(request, self._api_key)

    def caller(self, request: Request) -> Caller:
        """Return who has sent a request. A token counts for more than the read key.

        Raises:
            HTTPException: It has no valid credentials.
        """
        if self.is_trusted(request):
            return Caller(True)
        if self._secret is not None and (token := _bearer(request)).count(".") == 2 and token != self._read_key:
            return _holder(token, self._secret)
        if _has(request, self._read_key):
            return Caller(False)
        raise _unknown("The API key is missing or wrong. Send it as `Authorization: Bearer KEY` or `X-API-Key: KEY`.")

    def visitors_token(self, user: str, expires: int) -> str | None:
        """Return the token of a new visitor, or None if the server needs none.

        Raises:
            HTTPException: It has keys, but no secret to sign with.
        """
        if self._secret is None and not self.is_open:
            raise HTTPException(403, "This server gives no tokens. Start it with TRIEREC_TOKEN_SECRET.")
        return self._secret and jwt.encode({"sub": user, "exp": expires, VISITOR: True}, self._secret, "HS256")

    def visitor_of(self, token: str) -> str:
        """Return the visitor whom this server gave a token to.

        Raises:
            TrieRecError: It is no such token, or has expired.
        """
        with suppress(HTTPException):
            if self._secret is not None and (holder := _holder(token, self._secret)).is_visitor:
                return str(holder.user)
        raise TrieRecError("token must be one that POST /visitors gave, and that has not expired.")

    def router(self, private: bool, users: bool = False) -> APIRouter:
        """Return a router whose routes need the API key, or else any credentials. With `users`, a token does too."""

        # The two unused arguments put the headers in the OpenAPI document.
        async def check(
            request: Request,
            bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
            header: Annotated[str | None, Depends(APIKeyHeader(name="X-API-Key", auto_error=False))],
        ) -> None:
            if not (caller := self.caller(request)).is_trusted and private and not (users and caller.user):
                needed = "This needs the API key or a user's token." if users else "This needs the API key."
                raise HTTPException(403, f"The read key only gets lists of items, and a token its user's. {needed}")

        guards = [] if self.is_open else [Depends(check)]
        return APIRouter(route_class=JsonRoute, dependencies=guards, responses=REFUSALS | self.refusals)


def confine(asked: ListRequest, caller: Caller, public_columns: Sequence[str]) -> None:
    """Hold a request to what its caller may see. With a token, the list is that user's.

    Raises:
        HTTPException: It asks for more. The message is the same whether or not the user exists.
    """
    if caller.is_trusted:
        return
    if asked.user is not None and caller.user is None:
        raise HTTPException(403, "The read key only gets lists that name no user. Send that user's token.")
    if asked.user is not None and id_text(asked.user) != caller.user:
        raise HTTPException(403, "The token is another user's.")
    if asked.at is not None:
        # An earlier time would bring back what the user has returned since.
        raise HTTPException(403, "Only the API key may ask about another time than now. Leave out `at`.")
    asked.user = caller.user
    asked.restrict(public_columns)


@lru_cache(64)
def is_loopback(host: str) -> bool:
    """Tell whether a name or an address can only mean this machine."""
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return f".{host.lower().rstrip('.')}".endswith(".localhost")
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


class LocalOnly:
    """ASGI middleware for a server without a key, which any page in its owner's browser could otherwise command.

    Another site's page gives itself away by its `Origin`. One whose own name has been pointed at this machine does so
    by its `Host`.
    """

    def __init__(self, app: ASGIApp, origins: Sequence[str], any_host: bool) -> None:
        self.app, self.origins, self.any_host = app, origins, any_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        problem = self._problem(scope) if scope["type"] == "http" else None
        await (self.app if problem is None else JSONResponse({"detail": problem}, 403))(scope, receive, send)

    def _problem(self, scope: Scope) -> str | None:
        headers, address = Headers(scope=scope), (scope.get("server") or ["localhost"])[0]
        host, origin = headers.get("host", "localhost").lower(), headers.get("origin")
        name = re.sub(r":\d*$", "", host)
        # A client inside the process, such as TestClient, gives its made-up name where a socket has an address.
        is_inside = bool(re.fullmatch(r"[a-z/][^.:]*|/.*", address))
        if not (
            self.any_host
            or ((is_loopback(name) or (is_inside and name == address)) and (is_inside or is_loopback(address)))
        ):
            return "This server has no key, so it answers only as localhost. Set TRIEREC_API_KEY to use another name."
        if origin is None or origin.lower().partition("://")[2] == host or {origin.lower(), "*"} & {*self.origins}:
            return None
        return "This server has no key, so it does not answer the pages of other sites. Name this one with --cors."


def _read_origins(origins: Sequence[str]) -> list[str]:
    listed = [str(each).strip().rstrip("/").lower() for each in ([origins] if isinstance(origins, str) else origins)]
    for origin in listed:
        if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/\s*]+", origin):
            raise TrieRecError(f"{origin!r} is not an origin. Write it like https://shop.example, or * for all.")
    return listed


def _holder(token: str, secret: str) -> Caller:
    # A backend may write a numeric ID as a number, and its clock may be a little ahead of ours.
    options: Any = {"require": ["exp", "sub"], "verify_sub": False, "verify_iat": False}
    try:
        claims = jwt.decode(token, secret, ["HS256"], options)
    except jwt.ExpiredSignatureError:
        raise _unknown("The token has expired. Get a new one from the shop.") from None
    except (jwt.InvalidTokenError, RecursionError, OverflowError, TypeError) as error:
        raise _unknown(f"The token is not valid: {error!s:.100}. Sign `sub` and `exp` with HS256.") from None
    if type(user := claims["sub"]) not in (str, int) or not id_text(user):
        raise _unknown("The token's `sub` must be the user's ID.")
    return Caller(False, id_text(user), claims.get(VISITOR) is True)


def _unknown(message: str) -> HTTPException:
    return HTTPException(401, message.encode(errors="replace").decode(), {"WWW-Authenticate": "Bearer"})


def _bearer(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _has(request: Request, key: str | None) -> bool:
    offered = (_bearer(request), request.headers.get("x-api-key", ""))
    return key is not None and any(secrets.compare_digest(each.encode(), key.encode()) for each in offered)
