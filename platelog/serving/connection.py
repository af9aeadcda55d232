"""Single gRPC calls to a model server: its address, load balancing over its replicas, deadlines and retries.

An address is `HOST:PORT`, or `grpcs://HOST:PORT` for TLS, with commas between replicas.
"""

import ipaddress
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import grpc
import tenacity
from grpc import StatusCode

from platelog.serving import credentials
from platelog.serving.errors import ServingError, StatusError
from platelog.serving.protocol import METHODS, STATUS, Message, RpcMethod

TLS_SCHEME = "grpcs://"
_UNIX_SCHEME = "unix:"

_TOO_LARGE_PATTERN = re.compile(r"larger than max|too large|\bOOM\b|out of memory", re.IGNORECASE)
_QUEUE_FULL_PATTERN = re.compile(r"queue.*full", re.IGNORECASE)
_TRANSIENT_CODES = {StatusCode.UNAVAILABLE, StatusCode.ABORTED, StatusCode.CANCELLED, StatusCode.RESOURCE_EXHAUSTED}


@dataclass(frozen=True)
class RetryPolicy:
    """How long to wait for a server, and how many attempts to make after each kind of failure."""

    deadline_seconds: float = 180  # A full queue of the large model takes 144 s on a busy CPU.
    health_check_interval_seconds: float = 3
    health_check_timeout_seconds: float = 15
    cooldown_seconds: float = 30  # How long a replica that failed is skipped, if there are others.
    initial_backoff_seconds: float = 0.25
    max_backoff_seconds: float = 4
    outage_attempts: int = 8
    full_queue_attempts: int = 50
    deadline_attempts: int = 3


@dataclass(frozen=True)
class Endpoint:
    target: str
    """The address in gRPC's name syntax."""
    is_local: bool
    has_tls: bool = False

    def is_removed(self) -> bool:
        """Return whether this was a private server that has stopped: it removes its directory and never restarts."""
        if not self.target.startswith(_UNIX_SCHEME):
            return False
        return not Path(unquote(self.target.removeprefix(_UNIX_SCHEME))).parent.exists()


def parse_endpoints(address: str) -> list[Endpoint]:
    """Return an endpoint for each replica in `address`. Raises ServingError if it is malformed."""
    if address.startswith(_UNIX_SCHEME):
        return [Endpoint(address, is_local=True)]
    has_tls = address.startswith(TLS_SCHEME)
    authorities = [part.strip().removeprefix(TLS_SCHEME if has_tls else "") for part in address.split(",")]
    try:
        return [
            Endpoint(f"dns:///{authority}", _is_local_host(_parse_host(authority)), has_tls)
            for authority in authorities
        ]
    except ValueError:
        found = "one with a name or password" if "@" in address else repr(address)  # A password is never shown.
        raise ServingError(
            f"A model server's address is HOST:PORT, such as localhost:8500 or {TLS_SCHEME}a:443,b:443, not {found}"
        ) from None


def _parse_host(authority: str) -> str:
    """Return the host of `authority`. Raises ValueError unless that is exactly HOST:PORT."""
    parts = urlsplit(f"//{authority}")
    if not parts.hostname or not parts.port or parts.netloc != authority or "@" in authority:
        raise ValueError(authority)
    return parts.hostname


def _is_local_host(host: str) -> bool:
    try:
        ip_address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return ip_address.is_loopback or ip_address.is_unspecified


class Replica:
    """The channel to one endpoint, and its load. Times are from `time.monotonic`."""

    def __init__(self, endpoint: Endpoint) -> None:
        options = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.enable_http_proxy", int(not endpoint.is_local)),
            # A host name may resolve to many servers, as that of a headless Kubernetes service does.
            ("grpc.lb_policy_name", "round_robin"),
            # Reconnect to a restarted server before the retries run out, and inherit no other channel's backoff.
            ("grpc.initial_reconnect_backoff_ms", 200),
            ("grpc.max_reconnect_backoff_ms", 2000),
            ("grpc.use_local_subchannel_pool", 1),
        ]
        if endpoint.has_tls:
            self.channel = grpc.secure_channel(endpoint.target, credentials.load_client_credentials(), options)
        else:
            self.channel = grpc.insecure_channel(endpoint.target, options)
        self.stubs = {
            method: self.channel.unary_unary(method.path, method.request.SerializeToString, method.response.FromString)
            for method in METHODS
        }
        self.active_call_count = 0
        self.last_acquired_at = 0.0
        self.cooldown_until = 0.0


class ReplicaPool:
    def __init__(self, endpoints: Sequence[Endpoint]) -> None:
        self._replicas = [Replica(endpoint) for endpoint in endpoints]
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._replicas)

    @contextmanager
    def acquire_replica(self) -> Iterator[Replica]:
        """Yield the replica with the fewest active calls, round-robin among equals, that is not in its cooldown.

        If all are in their cooldown, it is the one whose cooldown ends first.
        """
        with self._lock:
            now = time.monotonic()

            def get_priority(replica: Replica) -> tuple[float, int, float]:
                return max(replica.cooldown_until, now), replica.active_call_count, replica.last_acquired_at

            replica = min(self._replicas, key=get_priority)
            replica.active_call_count += 1
            replica.last_acquired_at = now
        try:
            yield replica
        finally:
            with self._lock:
                replica.active_call_count -= 1

    def close(self) -> None:
        for replica in self._replicas:
            replica.channel.close()


class _UnresponsiveError(StatusError):
    """A replica answers neither a call nor the health check."""


def is_too_large(error: StatusError) -> bool:
    """Return whether the request exceeded the server's batch limit, message limit or memory."""
    codes = (StatusCode.INVALID_ARGUMENT, StatusCode.RESOURCE_EXHAUSTED)
    return error.code in codes and bool(_TOO_LARGE_PATTERN.search(error.details))


def _is_replica_failure(error: StatusError) -> bool:
    """Return whether `error` shows an unhealthy replica. One with a full queue is only busy."""
    is_transient = error.code in {*_TRANSIENT_CODES, StatusCode.DEADLINE_EXCEEDED}
    return is_transient and not is_too_large(error) and not _QUEUE_FULL_PATTERN.search(error.details)


class Connection:
    """Thread-safe calls to one server, or to its replicas."""

    def __init__(self, address: str, retry_policy: RetryPolicy) -> None:
        self._address = address
        self._policy = retry_policy
        self._endpoints = parse_endpoints(address)
        self._token = credentials.read_token() if self._endpoints[0].has_tls else None
        if credentials.has_token() and not all(endpoint.has_tls or endpoint.is_local for endpoint in self._endpoints):
            raise self.make_error(f"would be called without TLS, though a token is set. Write {TLS_SCHEME}{address}")
        self._pool = ReplicaPool(self._endpoints)
        self._closed = threading.Event()
        self._last_outage = (float("-inf"), "")  # Its time and its cause, in one value so that threads see both.

    def call(self, method: RpcMethod, request: Message, requested_at: float) -> Message:
        """Return the response. Raises StatusError if the server rejects `request`, and ServingError for an outage.

        `requested_at` is when the caller began to wait, by `time.monotonic`. An outage detected since then fails this
        call too, so that queued calls do not each repeat all the retries.
        """
        backoff = tenacity.wait_exponential(self._policy.initial_backoff_seconds, self._policy.max_backoff_seconds)
        jitter = tenacity.wait_random(0, self._policy.initial_backoff_seconds)
        retrying = tenacity.Retrying(
            retry=lambda state: self._get_attempt_limit(state) > 0,
            stop=lambda state: state.attempt_number >= self._get_attempt_limit(state),
            wait=backoff + jitter,
            sleep=tenacity.sleep_using_event(self._closed),
        )
        try:
            return retrying(self._call_once, method, request, requested_at)
        except tenacity.RetryError as retry_error:
            error = retry_error.last_attempt.exception()
            if isinstance(error, _UnresponsiveError):
                cause = error.details
            else:
                cause = f"failed on attempt {retry_error.last_attempt.attempt_number} with {error}"
            self._last_outage = (time.monotonic(), cause)
            raise self.make_error(cause) from None

    def make_error(self, cause: str) -> ServingError:
        """Return an error whose message is the server's address followed by the predicate `cause`."""
        return ServingError(f"The model server at {self._address} {cause}")

    def close(self) -> None:
        self._closed.set()
        self._pool.close()

    def _get_attempt_limit(self, state: tenacity.RetryCallState) -> int:
        """Return the total attempts that the last outcome allows: 0 for success, or if the request is the cause."""
        error = state.outcome.exception() if state.outcome else None
        if not isinstance(error, StatusError) or is_too_large(error):
            return 0
        if isinstance(error, _UnresponsiveError):
            return len(self._pool)
        if error.code is StatusCode.UNAUTHENTICATED:
            return 2  # The second attempt uses the current contents of the token file.
        if error.code is StatusCode.DEADLINE_EXCEEDED:
            return self._policy.deadline_attempts
        if error.code not in _TRANSIENT_CODES:
            return 0
        if _QUEUE_FULL_PATTERN.search(error.details):
            return self._policy.full_queue_attempts
        return 1 if self._endpoints[0].is_removed() else self._policy.outage_attempts + len(self._pool) - 1

    def _call_once(self, method: RpcMethod, request: Message, requested_at: float) -> Message:
        outage_detected_at, cause = self._last_outage
        if outage_detected_at > requested_at:
            raise self.make_error(cause)
        if self._closed.is_set():
            raise self.make_error("was called through a closed client")
        with self._pool.acquire_replica() as replica:
            try:
                return self._call_replica(replica, method, request)
            except StatusError as error:
                if error.code is StatusCode.UNAUTHENTICATED and self._token:
                    self._token = credentials.read_token()
                elif _is_replica_failure(error):
                    replica.cooldown_until = time.monotonic() + self._policy.cooldown_seconds
                raise

    def _call_replica(self, replica: Replica, method: RpcMethod, request: Message) -> Message:
        """Return the response. While it is pending, health checks distinguish a slow replica from a dead one."""
        token = self._token
        headers = [credentials.make_auth_header(token)] if token else []
        future = replica.stubs[method].future(request, self._policy.deadline_seconds, headers)
        try:
            while True:
                try:
                    return future.result(timeout=self._policy.health_check_interval_seconds)
                except grpc.FutureTimeoutError:
                    if self._is_unresponsive(replica, request.model_spec.name, headers) and not future.done():
                        cause = f"has not answered for {self._policy.health_check_timeout_seconds:g} s"
                        raise _UnresponsiveError(StatusCode.UNAVAILABLE, cause) from None
        except grpc.RpcError as error:
            details = error.details() or ""
            raise StatusError(error.code(), details.replace(token, "<token>") if token else details) from None
        finally:
            future.cancel()

    def _is_unresponsive(self, replica: Replica, model: str, headers: list[tuple[str, str]]) -> bool:
        # Keepalive pings cannot do this: by default a gRPC server disconnects after more than one in five minutes.
        request = STATUS.request(model_spec={"name": model})
        try:
            replica.stubs[STATUS](request, self._policy.health_check_timeout_seconds, headers)
        except grpc.RpcError as error:
            return error.code() is StatusCode.DEADLINE_EXCEEDED
        return False
