"""Who may ask the server, and what a browser may do with its answers."""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BYTES = 200 * 10**6
_MOST_JSON_BYTES = 10**4
_UPLOADS = ("/api/grade", "/api/films")
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status)


def _is(given: str, secret: str) -> bool:
    return bool(secret) and secrets.compare_digest(given.encode(errors="replace"), secret.encode())


class Guard:
    """Lets through requests to this computer's own name, from the page, with the token.

    The token is no cookie, which every other server on this computer would be sent. `ticket` is
    good for the token once: other users can read the command that starts the browser.
    """

    def __init__(self, app: ASGIApp, port: int):
        self._app, self._hosts = app, {f"{name}:{port}" for name in ("127.0.0.1", "localhost")}
        self.token, self.ticket = secrets.token_urlsafe(24), secrets.token_urlsafe(24)

    def _objection(self, request: Request) -> Response | None:
        headers, query = request.headers, request.query_params
        if (host := headers.get("host")) not in self._hosts:
            return refusal(403, "This server answers only to 127.0.0.1 and localhost.")
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return refusal(403, "This server answers only to its own page.")
        if _is(query.get("ticket", ""), self.ticket):
            self.ticket = ""
            return RedirectResponse(f"/?token={self.token}")
        bearer = headers.get("authorization", "").removeprefix("Bearer ")
        if not _is(query.get("token", bearer), self.token):
            return refusal(403, "Open the link that kneeoa review printed when it last started.")
        if "transfer-encoding" in headers:
            return refusal(411, "An upload must state its length.")
        most = MOST_BYTES if request.url.path in _UPLOADS else _MOST_JSON_BYTES
        if int(headers.get("content-length", 0)) > most:
            return refusal(413, f"This is past the limit of {most / 10**6:g} MB.")
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._objection(Request(scope)) or self._app)(scope, receive, with_headers)
