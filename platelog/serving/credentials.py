"""TLS certificates and the bearer token.

Each process reads them from its own environment, so they are never serialized with a pipeline.
"""

import codecs
import hmac
import os
import re
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any

import grpc

from platelog.errors import PlatelogError

TOKEN_VARIABLE = "PLATELOG_SERVING_TOKEN"
TOKEN_FILE_VARIABLE = "PLATELOG_SERVING_TOKEN_FILE"
CA_FILE_VARIABLE = "PLATELOG_SERVING_CA_FILE"

_TOKEN_PATTERN = re.compile(r"[!-~]{1,4096}")
_MAX_FILE_BYTES = 1 << 20


def has_token() -> bool:
    return bool(os.environ.get(TOKEN_VARIABLE) or os.environ.get(TOKEN_FILE_VARIABLE))


def read_token() -> str | None:
    """Return the token from TOKEN_VARIABLE or TOKEN_FILE_VARIABLE, or None if neither is set. No error shows it."""
    if not has_token():
        return None
    inline_token = os.environ.get(TOKEN_VARIABLE)
    if inline_token and os.environ.get(TOKEN_FILE_VARIABLE):
        raise PlatelogError(f"Set {TOKEN_VARIABLE} or {TOKEN_FILE_VARIABLE}, not both")
    token = (inline_token or _read_file_named_by(TOKEN_FILE_VARIABLE)).strip()
    if not _TOKEN_PATTERN.fullmatch(token):
        variable = TOKEN_VARIABLE if inline_token else TOKEN_FILE_VARIABLE
        raise PlatelogError(f"{variable} must give one word of 1 to 4,096 printable ASCII characters")
    return token


def make_auth_header(token: str) -> tuple[str, str]:
    return "authorization", f"Bearer {token}"


def load_client_credentials() -> grpc.ChannelCredentials:
    """Return credentials that trust only the authorities in CA_FILE_VARIABLE if it is set, and else the public ones."""
    if not os.environ.get(CA_FILE_VARIABLE):
        return grpc.ssl_channel_credentials()
    authorities = _read_file_named_by(CA_FILE_VARIABLE).encode("ascii", "ignore")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=authorities.decode())
    except (ssl.SSLError, ValueError):
        raise PlatelogError(f"{CA_FILE_VARIABLE} names a file that contains no PEM certificate") from None
    return grpc.ssl_channel_credentials(authorities)


def load_server_credentials(certificate_path: Path, key_path: Path) -> grpc.ServerCredentials:
    # Validated here, because gRPC would report an invalid pair as a port that cannot be bound.
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate_path, key_path, password="")
    except OSError as error:
        raise PlatelogError(
            f"Found no PEM certificate in {certificate_path} with its unencrypted private key in {key_path}: {error}"
        ) from None
    return grpc.ssl_server_credentials([(key_path.read_bytes(), certificate_path.read_bytes())])


class TokenInterceptor(grpc.ServerInterceptor):
    """Rejects a call that lacks `token`, before its request is read."""

    def __init__(self, token: str) -> None:
        self._header_name, self._expected_value = make_auth_header(token)

    def intercept_service(self, continuation: Callable[..., Any], details: Any) -> Any:
        value = dict(details.invocation_metadata).get(self._header_name, "")
        if hmac.compare_digest(value.encode(), self._expected_value.encode()):
            return continuation(details)
        return grpc.stream_unary_rpc_method_handler(
            lambda _, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, "The token is missing or wrong")
        )


def _read_file_named_by(variable: str) -> str:
    """Return the text at the path or gs:// URL in the environment variable `variable`.

    URLs are for Dataflow's workers, which can read a bucket but cannot mount a secret.
    """
    import fsspec

    try:
        with fsspec.open(os.environ[variable]) as file:
            data = file.read(_MAX_FILE_BYTES)
    except (OSError, ValueError) as error:
        # The message omits the value, which may be the token itself.
        raise PlatelogError(f"Cannot read the file that {variable} names: {type(error).__name__}") from None
    return data.decode("utf-16" if data.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig", "replace")
