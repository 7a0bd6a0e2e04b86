"""The requests that the store makes of an S3 server, with their retries and their messages."""

import functools
import mimetypes
import os
import threading
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from sim_core import offline
from sim_core.errors import InputError, SimsweepError, StoreUnwritable

PATIENCE_S = 60.0
FIRST_BACKOFF_S = 0.05
CONNECTIONS = 32
PROMPT_S, SLOW_S = 4.0, 60.0

_AGAIN = "then run the same command to continue."
_PASSING = {"RequestTimeout", "ConditionalRequestConflict", "OperationAborted"}
_WRONG_CREDENTIALS = {"InvalidAccessKeyId", "SignatureDoesNotMatch", "InvalidToken", "ExpiredToken"}

_Answer = TypeVar("_Answer")


class Stored(NamedTuple):
    """An object, and the whole seconds since it was written, by the server's clock."""

    content: bytes
    etag: str
    age: float


class Unconditional(InputError):
    """The server cannot make a write depend on what it holds."""

    def __init__(self, server: str) -> None:
        super().__init__(
            f"The S3 server at {server} does not honour conditional writes (If-None-Match and "
            "If-Match), so two writers could overwrite each other's results. Upgrade it, or "
            "choose another --out."
        )


class Bucket:
    """One bucket, reached by boto3's usual settings. Any thread may use it.

    A failure before the server's first answer is an `InputError`, raised within seconds. Later
    ones are tried again for `PATIENCE_S`, and then raise `StoreUnwritable`. A `prompt` request is
    small, so that a server which is slow to answer it counts as failing.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._clients: dict[float, Any] = {}
        self._making = threading.Lock()
        self._has_answered = False
        self._failing_since: float | None = None

    @property
    def url(self) -> str:
        """The server's address, without any user and password."""
        parts = urlsplit(str(self._client(PROMPT_S).meta.endpoint_url))
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

    @property
    def server(self) -> str:
        """The server's host and port."""
        return urlsplit(self.url).netloc

    def get(self, key: str, offset: int = 0, length: int = -1, *, prompt: bool = False) -> Stored:
        """Return an object, or a range of it. Raises `FileNotFoundError`."""
        last = "" if length < 0 else offset + max(length, 1) - 1
        part = {"Range": f"bytes={offset}-{last}"} if offset or length >= 0 else {}

        def request(client: Any, again: bool) -> Stored:
            try:
                answer = client.get_object(Bucket=self.name, Key=key, **part)
            except client.exceptions.ClientError as error:
                if _code(error) == "InvalidRange":
                    return Stored(b"", "", 0.0)
                raise
            now = answer["ResponseMetadata"]["HTTPHeaders"].get("date")
            age = (
                (parsedate_to_datetime(now) - answer["LastModified"]).total_seconds() if now else 0
            )
            content = answer["Body"].read()
            return Stored(content if length else b"", answer["ETag"], age)

        return self._send("read", key, request, prompt)

    def names(self, prefix: str) -> list[str]:
        """Return what follows `prefix` in the keys that have it, up to the next slash."""

        def request(client: Any, again: bool) -> list[str]:
            pages = client.get_paginator("list_objects_v2")
            keys = []
            for page in pages.paginate(Bucket=self.name, Prefix=prefix, Delimiter="/"):
                keys += [entry["Key"] for entry in page.get("Contents", ())]
                keys += [entry["Prefix"] for entry in page.get("CommonPrefixes", ())]
            return [key.removeprefix(prefix).rstrip("/") for key in keys]

        return self._send("list", prefix, request)

    def holds_any(self, prefix: str) -> bool:
        """Return whether any key has `prefix`. Some servers list folders that were emptied."""

        def request(client: Any, again: bool) -> bool:
            pages = client.get_paginator("list_objects_v2")
            listed = pages.paginate(Bucket=self.name, Prefix=prefix, MaxKeys=1)
            return any(page.get("Contents") for page in listed)

        return self._send("list", prefix, request)

    def put(
        self,
        key: str,
        content: bytes,
        *,
        before: Callable[[], None] = lambda: None,
        prompt: bool = False,
        **condition: str,
    ) -> str | None:
        """Write an object and return its ETag, or None if `IfNoneMatch` or `IfMatch` forbids it.

        `before` is called ahead of every try.
        """
        kind = mimetypes.types_map.get(f".{key.rpartition('.')[2]}", "application/octet-stream")

        def request(client: Any, again: bool) -> str | None:
            before()
            try:
                answer = client.put_object(
                    Bucket=self.name, Key=key, Body=content, ContentType=kind, **condition
                )
                return str(answer["ETag"])
            except client.exceptions.ClientError as error:
                if condition and _status(error) == 501:
                    raise Unconditional(self.server) from None
                if _code(error) == "NoSuchKey":
                    return None
                if _status(error) != 412:
                    raise
            if not again:
                return None
            # What stands in the way may be our own earlier try, whose answer was lost.
            there = client.get_object(Bucket=self.name, Key=key)
            return str(there["ETag"]) if there["Body"].read() == content else None

        return self._send("write", key, request, prompt)

    def delete(self, key: str, before: Callable[[], None] = lambda: None) -> None:
        """Remove an object, if it is there."""

        def request(client: Any, again: bool) -> None:
            before()
            client.delete_object(Bucket=self.name, Key=key)

        self._send("delete", key, request)

    def _send(
        self, verb: str, key: str, request: Callable[[Any, bool], _Answer], prompt: bool = False
    ) -> _Answer:
        client = self._client(SLOW_S if self._has_answered and not prompt else PROMPT_S)
        from botocore import exceptions as boto

        broken_line = (boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError)
        began, tries = time.monotonic(), 0
        while True:
            try:
                answer = request(client, tries > 0)
            except boto.ClientError as error:
                if _code(error) == "NoSuchKey" and verb == "read":
                    self._has_answered, self._failing_since = True, None
                    raise FileNotFoundError(f"s3://{self.name}/{key}") from None
                if _status(error) < 500 and _status(error) != 429 and _code(error) not in _PASSING:
                    raise self._failure(self._refusal(error, verb, key)) from None
                trouble = f"HTTP {_status(error)}"
            except broken_line as error:
                trouble = _BROKEN_LINES.get(type(error).__name__, "the connection broke")
            except boto.BotoCoreError as error:
                raise self._failure(f"Cannot use s3://{self.name}: {error}.") from None
            else:
                self._has_answered, self._failing_since = True, None
                return answer
            # Shared by all requests, so that a sweep which is winding down does not wait anew.
            self._failing_since = self._failing_since or time.monotonic()
            waited = time.monotonic() - min(began, self._failing_since)
            if waited > (PATIENCE_S if self._has_answered else PROMPT_S / 2):
                raise self._failure(
                    f"The S3 server at {self.server} does not answer ({trouble}). Check it, and "
                    "AWS_ENDPOINT_URL."
                )
            time.sleep(min(FIRST_BACKOFF_S * 2**tries, 2.0))
            tries = min(tries + 1, 10)

    def _failure(self, message: str) -> SimsweepError:
        if self._has_answered:
            return StoreUnwritable(f"{message} Mend that, {_AGAIN}")
        return InputError(message)

    def _refusal(self, error: Any, verb: str, key: str) -> str:
        # Only the code is shown, because a server's own words may repeat the credentials.
        code = _code(error)[:60]
        if code == "NoSuchBucket":
            return f"There is no bucket {self.name!r} at {self.server}. simsweep creates none."
        if code in _WRONG_CREDENTIALS:
            return (
                f"The S3 server at {self.server} refuses the credentials ({code}). Check "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
            )
        if code == "AccessDenied":
            return (
                f"These credentials may not {verb} s3://{self.name}/{key} at {self.server} "
                "(AccessDenied)."
            )
        return f"The server at {self.server} will not {verb} s3://{self.name}/{key} ({code})."

    def _client(self, timeout: float) -> Any:
        with self._making:
            if timeout not in self._clients:
                self._clients[timeout] = self._connect(timeout)
            return self._clients[timeout]

    def _connect(self, timeout: float) -> Any:
        from urllib.request import getproxies

        try:
            from botocore.config import Config
            from botocore.exceptions import BotoCoreError
        except ImportError:
            raise InputError("An s3:// folder needs boto3: pip install boto3") from None
        config = Config(
            connect_timeout=PROMPT_S,
            read_timeout=timeout,
            retries={"total_max_attempts": 1},
            max_pool_connections=CONNECTIONS,
            defaults_mode="standard",  # "auto" would ask the metadata address for the region.
            # The store has checksums of its own, and not every server knows the newer ones.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        try:
            client = self._session.create_client("s3", config=config)
            if getproxies().keys() - {"no"} and offline.is_direct(client.meta.endpoint_url):
                return self._session.create_client("s3", config=config.merge(Config(proxies={})))
            return client
        except ValueError:
            raise InputError(
                "AWS_ENDPOINT_URL must be an address such as http://127.0.0.1:8333."
            ) from None
        except BotoCoreError as error:
            raise InputError(f"Cannot use s3://{self.name}: {error}") from None

    @functools.cached_property
    def _session(self) -> Any:
        import botocore.session

        session = botocore.session.get_session()
        session.register_component("data_loader", _loader())
        if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
            session.get_component("credential_provider").remove("iam-role")
        if session.get_credentials() is None:
            raise InputError(
                f"There are no credentials for s3://{self.name}. Set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. To use the role of this EC2 machine, set "
                "AWS_EC2_METADATA_DISABLED=false."
            )
        return session


_BROKEN_LINES = {
    "EndpointConnectionError": "no connection",
    "ConnectTimeoutError": "timed out",
    "ReadTimeoutError": "timed out",
    "SSLError": "TLS failed",
    "ProxyConnectionError": "no connection to the proxy",
}


@functools.cache
def _loader() -> Any:
    """Return what reads boto's descriptions of S3, which is most of the cost of a client."""
    import botocore.session

    return botocore.session.get_session().get_component("data_loader")


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code") or _status(error))


def _status(error: Any) -> int:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"])
