"""Sending a share of the requests to a second release."""

import random

import aiohttp
from aiohttp import web

from tunedock_serving.gateway.http import Call
from tunedock_serving.gateway.metrics import Metrics

_PASSED_BACK = ("Content-Type", "Cache-Control", "Tunedock-Digest", "Tunedock-Truncated")


class Canary:
    def __init__(self, url: str, percent: float, session: aiohttp.ClientSession, metrics: Metrics) -> None:
        self._url, self._share, self._session, self._metrics = url.rstrip("/"), percent / 100, session, metrics

    async def answer(self, call: Call) -> web.StreamResponse | None:
        """None unless it is the canary's turn and it answers, so that a broken canary costs callers nothing."""
        if random.random() >= self._share:
            return None
        try:
            reply = await self._session.post(
                self._url + call.request.path,
                data=call.body,
                headers={"Authorization": call.request.headers.get("Authorization", "")},
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(sock_connect=1, sock_read=60),
            )
        except aiohttp.ClientError, TimeoutError:
            self._metrics.forwarded.labels("failed").inc()
            return None
        async with reply:
            headers = {name: reply.headers[name] for name in _PASSED_BACK if name in reply.headers}
            response = await self._relay(call, reply, headers) if reply.status == 200 else None
        self._metrics.forwarded.labels("failed" if response is None else "answered").inc()
        return response

    async def _relay(
        self, call: Call, reply: aiohttp.ClientResponse, headers: dict[str, str]
    ) -> web.StreamResponse | None:
        if reply.content_type == "text/event-stream":
            response = web.StreamResponse(headers=headers)
            async for chunk in reply.content.iter_any():
                await call.write(response, chunk)
            return response
        await call.reserve_answer(2 * (reply.content_length or 0))
        try:
            return web.Response(body=await reply.read(), headers=headers)
        except aiohttp.ClientError, TimeoutError:
            return None
