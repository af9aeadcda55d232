"""Rejects requests to the review app from other users of the machine and from other pages in the browser."""

import hmac
from typing import Any

from flask import Flask, Response, abort, request

MAX_REQUEST_BYTES = 100_000

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; img-src 'self' data:;"
    " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def install_guard(app: Flask, token: str) -> None:
    """Make `app` require `token`, a loopback host name and its own origin in every request.

    The token is a URL parameter, because a cookie would also be sent to servers on the host's other ports.
    """
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES)

    @app.before_request
    def verify_request() -> None:
        expected_origin = request.host_url.rstrip("/")
        if request.headers.get("Origin", expected_origin) != expected_origin:
            abort(403, "Other pages may not call this app.")
        if not hmac.compare_digest(request.args.get("token", "").encode(), token.encode()):
            abort(403, "Open the whole link that `platelog review` printed. Its token changes at every start.")

    @app.url_defaults
    def add_token(endpoint: str, values: dict[str, Any]) -> None:
        values["token"] = token

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(_SECURITY_HEADERS)
        return response
