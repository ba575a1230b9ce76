"""Log and post each incident's start and end, from the store, so that a restart loses neither."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from fairtrial.clients.faults import Response
from fairtrial.clients.transport import Transport
from fairtrial.core.errors import CallError, CallFailed, InputError
from fairtrial.core.numbers import figure
from fairtrial.core.secrets import register_secret
from fairtrial.features.monitor.model import Webhook
from fairtrial.store.monitor import MonitoredRun
from fairtrial.store.record import Alert

_POLL_SECONDS = 0.2
_LONGEST_PAUSE = 300
_SLACK_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


@dataclass(frozen=True, slots=True, repr=False)
class Address:
    url: str
    headers: dict[str, str]


def address_of(webhook: Webhook) -> Address:
    url = webhook.url or _secret(webhook.url_env or "")
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable:
        raise InputError("the webhook's URL is not one. Write it as https://HOST/PATH.")
    token = webhook.token_env and _secret(webhook.token_env)
    return Address(url, {"authorization": f"Bearer {token}"} if token else {})


def alert_text(suite: str, alert: Alert, is_end: bool) -> str:
    if not is_end:
        # Not the window's mean: after a sharp fall it lags, and can still be above the baseline.
        return (
            f"ALERT {suite}: {alert.metric} is worse than its baseline, {figure(alert.baseline)}: "
            f"its latest scores, up to case {alert.case}, are beyond the line at "
            f"{figure(alert.line)}. Run {alert.run}, incident {alert.id}."
        )
    how = "has recovered" if alert.ending == "recovered" else "was changed, and starts afresh"
    return f"RESOLVED {suite}: {alert.metric} {how}. Incident {alert.id}."


class Notifier:
    def __init__(
        self, monitored: MonitoredRun, address: Address | None, say: Callable[[str], None]
    ) -> None:
        self._monitored = monitored
        self._suite = monitored.run.record.suite
        self._address = address
        self._say = say
        self._refused_with: int | None = None
        """The HTTP status with which the webhook refused the latest post."""

    async def log_forever(self) -> None:
        while True:
            self.log()
            await asyncio.sleep(_POLL_SECONDS)

    def log(self) -> None:
        while event := self._monitored.next_unsent("logged"):
            self._say(alert_text(self._suite, *event))
            with self._monitored.run.writing():
                self._monitored.mark_sent("logged", event[0])

    async def post_forever(self) -> None:
        """Post each alert to the webhook, retrying with exponential backoff."""
        transport = Transport("the webhook", timeout=15, max_retries=0, diagnose=self._note_refusal)
        pause = 1
        try:
            while True:
                if (event := self._monitored.next_unsent("posted")) is None:
                    await asyncio.sleep(_POLL_SECONDS)
                elif problem := await self._post(transport, *event):
                    self._say(f"The webhook did not take an alert ({problem}). Again in {pause}s.")
                    await asyncio.sleep(pause)
                    pause = min(pause * 2, _LONGEST_PAUSE)
                else:
                    pause = 1
                    with self._monitored.run.writing():
                        self._monitored.mark_sent("posted", event[0])
        finally:
            await transport.aclose()

    async def _post(self, transport: Transport, alert: Alert, is_end: bool) -> str | None:
        """Post an alert. Return any problem, in words that cannot reveal the secret URL."""
        if self._address is None:
            return None
        status = "resolved" if is_end else "firing"
        body: dict[str, Any] = {
            "status": status,
            "suite": self._suite,
            "text": alert_text(self._suite, alert, is_end).translate(_SLACK_ESCAPES),
            **alert.model_dump(exclude=None if is_end else {"ended", "ending"}),
        }
        headers = {**self._address.headers, "idempotency-key": f"{alert.id}-{status}"}
        self._refused_with = None
        try:
            await transport.post(self._address.url, body, lambda _: None, headers=headers)
        except CallError:
            return f"status {self._refused_with}" if self._refused_with else "no reply"
        return None

    def _note_refusal(self, response: Response) -> Exception:
        self._refused_with = response.status
        return CallFailed("the alert was refused")


def _secret(variable: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not value or not value.isprintable():
        raise InputError(f"the webhook needs {variable}, which is not set to one line. Set it.")
    return register_secret(value)
