"""What all routes with data have in common: how a body is read, and how a refusal is worded."""

import json
from collections.abc import Callable, Coroutine, Sequence
from functools import cached_property
from queue import Full
from typing import Any, TypeVar

from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import from_json
from starlette.datastructures import Headers

from trierec.data.context import LONGEST_VALUE
from trierec.errors import StorageError, TrieRecError, suggest

MOST_BYTES = 1_048_576

Body = TypeVar("Body", bound=BaseModel)


class Problem(BaseModel):
    """Why a request was refused."""

    detail: str


REFUSALS: dict[int | str, Any] = {
    403: {"model": Problem, "description": "The caller may not do this, or the model's folder is read-only."},
    413: {"model": Problem, "description": f"The body is larger than {MOST_BYTES:,} bytes."},
    422: {"model": Problem, "description": "The request is malformed or past a limit."},
    503: {"model": Problem, "description": "A queue is full, or the folder cannot be written now. See `Retry-After`."},
}


def strict(example: dict[str, Any]) -> ConfigDict:
    """Return the configuration of a body that refuses unknown fields. The docs and refusals show the example."""
    return ConfigDict(extra="forbid", strict=True, json_schema_extra={"examples": [example]})


class JsonRoute(APIRoute):
    """A route whose every refusal is one sentence. A `TrieRecError` becomes 422, and a full queue 503.

    An endpoint that has an attribute `direct` is called through that, with the request alone. Its signature then only
    describes it, which spares the busiest routes FastAPI's search for their arguments.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = getattr(self.endpoint, "direct", None) or super().get_route_handler()

        async def refusing(request: Request) -> Response:
            try:
                return await handle(_JsonRequest(request.scope, request.receive))
            except RequestValidationError as error:
                kind: Any = self.body_field and self.body_field.field_info.annotation
                raise HTTPException(422, _first_fault(error.errors(), kind or BaseModel)) from None
            except StorageError as error:
                raise HTTPException(503, str(error), {"Retry-After": "1"}) from None
            except TrieRecError as error:
                raise HTTPException(422, str(error)) from None
            except Full:
                raise HTTPException(503, "Too many requests are waiting. Try again.", {"Retry-After": "1"}) from None

        return refusing


async def body_of(request: Request, kind: type[Body]) -> Body:
    """Read a request's body as FastAPI would."""
    try:
        return kind.model_validate(await request.json() if await request.body() else None)
    except ValidationError as error:
        raise RequestValidationError([each | {"loc": ("body", *each["loc"])} for each in error.errors()]) from None


class _JsonRequest(Request):
    """A body is JSON whatever its declared type, since `curl -d` calls it a form."""

    @cached_property
    def headers(self) -> Headers:  # type: ignore[override]
        return Headers(raw=[(b"content-type", b"application/json"), *self.scope["headers"]])

    async def stream(self) -> Any:
        size = 0
        declared = self.headers.get("content-length", "")
        if not (declared.isdecimal() and float(declared) > MOST_BYTES):
            async for chunk in super().stream():
                if (size := size + len(chunk)) > MOST_BYTES:
                    break
                yield chunk
            else:
                return
        raise HTTPException(413, f"The body is larger than the limit of {MOST_BYTES:,} bytes. Send shorter lists.")

    async def json(self) -> Any:
        # Unlike the standard library's, this parser refuses deep nesting and lone surrogates.
        try:
            return from_json(await self.body())
        except ValueError as error:
            raise HTTPException(422, f"Invalid JSON: {error}. Send a JSON object in UTF-8.") from None


def _first_fault(faults: Sequence[Any], kind: type[BaseModel]) -> str:
    """Name the first fault of a body, without repeating much of it."""
    # A misspelt field is also reported as missing, which says less.
    first = next((each for each in faults if each["type"] == "extra_forbidden"), faults[0])
    fault, place, message = first["type"], first["loc"][1:], first["msg"].removeprefix("Value error, ")
    if not place:
        example = json.dumps(kind.model_json_schema().get("examples", [{}])[0])
        return f"{message if fault == 'value_error' else 'No object came'}. Send a JSON object such as {example}."
    if fault == "extra_forbidden":
        field, known = str(place[-1])[:60], [each.alias or name for name, each in kind.model_fields.items()]
        return f"There is no field {field!r}. {suggest(field, known if len(place) == 1 else ['where', 'factor'])}"
    if "context" in place[:-2]:
        return f"A value in context is a number, true, false, or text of up to {LONGEST_VALUE} characters."
    if place[0] == "pin":
        return "pin is a list of item IDs, or an object from item IDs to ranks, of up to 1,000."
    # A fault in a union is reported once for each member, and the first member of an ID is str.
    is_id = place[-1] == "str"
    steps = place[:-1] if is_id else place
    path = "".join(f"[{each}]" if isinstance(each, int) else f".{each[:60]}" for each in steps).lstrip(".")
    if fault == "string_too_long":
        return f"{path} is past its limit of {first['ctx']['max_length']:,} characters."
    if fault == "too_long":
        return f"{path} is past its limit of {first['ctx']['max_length']:,} entries. Send fewer."
    return f"{path} must be an ID: text or a finite number." if is_id else f"{path}: {message}."
