"""The HTTP client of both transports. It honours proxies, and never sends a request twice."""

import ssl
from collections.abc import Mapping
from urllib.parse import urlsplit
from urllib.request import getproxies

import aiohttp
import certifi

from sim_core import offline
from sim_core.llm.faults import Fault
from sim_core.llm.transport import Response

# Under the 5 s after which uvicorn and llama.cpp hang up, which might be as a request leaves.
IDLE_S = 4.0
MAX_RESPONSE_BYTES = 64_000_000


class HttpClient:
    """Keeps connections open, and follows no redirect. `verify` may name a file of certificates."""

    def __init__(self, verify: bool | str = True) -> None:
        self._verify = verify
        self._sessions: dict[str, aiohttp.ClientSession] = {}

    async def post(self, url: str, headers: Mapping[str, str], body: bytes) -> Response:
        """Return the response, whatever its status. Raises `Fault`."""
        return await self.request("POST", url, headers, body)

    async def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | aiohttp.FormData | None = None,
        most_bytes: int | None = None,
    ) -> Response:
        """Do as `post` does, with any method."""
        most_bytes = most_bytes or MAX_RESPONSE_BYTES
        try:
            if (session := self._sessions.get(url)) is None:
                session = self._sessions[url] = self._open(url)
            sending = session.request(
                method, url, data=body, headers=headers, allow_redirects=False
            )
            async with sending as response:
                content = bytearray()
                while part := await response.content.readany():
                    content += part
                    if len(content) > most_bytes:
                        raise Fault("outage", f"the response is over {most_bytes:,} bytes")
                return Response(response.status, response.headers, bytes(content))
        except aiohttp.ClientHttpProxyError as error:  # Its text has the proxy's password.
            raise Fault("outage", f"the proxy answered {error.status}", sent=False) from None
        except aiohttp.ClientConnectorError as error:
            raise Fault("outage", f"cannot connect: {error}", sent=False) from None
        except (aiohttp.InvalidURL, ValueError):
            said = "its address, a header or the environment's proxy is malformed."
            raise Fault("settings", said, sent=False) from None
        except (aiohttp.ClientError, OSError) as error:
            raise Fault("outage", f"the connection broke: {error}") from None
        except Exception as error:
            if not type(error).__module__.startswith(("aiohttp_socks", "python_socks")):
                raise
            raise Fault(
                "outage", f"cannot connect through the proxy: {error}", sent=False
            ) from None

    async def close(self) -> None:
        """Hang up."""
        while self._sessions:
            await self._sessions.popitem()[1].close()

    def _open(self, url: str) -> aiohttp.ClientSession:
        scheme, proxies = urlsplit(url).scheme, getproxies()
        proxy = None if offline.is_direct(url) else proxies.get(scheme) or proxies.get("all")
        tls = self._tls() if scheme == "https" else True
        if proxy and proxy.startswith("socks"):
            from aiohttp_socks import ProxyConnector

            address, proxy = proxy.replace("socks5h:", "socks5:", 1), None
            connector: aiohttp.TCPConnector = ProxyConnector.from_url(
                address, limit=0, keepalive_timeout=IDLE_S, ssl=tls
            )
        else:
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_S, ssl=tls)
        return aiohttp.ClientSession(
            connector=connector,
            proxy=f"http://{proxy}" if proxy and "://" not in proxy else proxy,
            timeout=aiohttp.ClientTimeout(),  # The caller has its own.
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "simsweep"},
        )

    def _tls(self) -> ssl.SSLContext | bool:
        if self._verify is False:
            return False
        context = ssl.create_default_context()
        try:
            context.load_verify_locations(certifi.where() if self._verify is True else self._verify)
        except OSError as error:
            raise Fault("settings", f"ssl_verify cannot be read: {error}.", sent=False) from None
        return context
