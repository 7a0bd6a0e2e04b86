"""The fake model server, with the batch APIs that OpenAI and Anthropic document."""

import json
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiohttp import web

from benchmarks.fake_model import Fail, FakeModel, Seen, as_body

PAGE = 2


@dataclass
class Batch:
    """`answers` has a `Say` or a `Fail` for each request, or None if it expired."""

    id: str
    bodies: dict
    metadata: dict | None = None
    made: float = field(default_factory=time.time)
    answers: dict | None = None
    verdict: str | None = None  # "cancelled", or the code with which OpenAI fails it.


class FakeBatches(FakeModel):
    """A batch ends when it is first looked at while `holds` is false.

    `on` is called with "upload", "before", "during" and "after" each submission, and with
    "results". If it returns a response, the client gets that one.
    """

    def __init__(self, *behaviour):
        self.batches, self.files, self.answered = {}, {}, []
        self.holds = False
        self.on = lambda stage: None
        self.verdict = lambda batch: None
        super().__init__(*behaviour)

    @property
    def sizes(self):
        return [len(batch.bodies) for batch in self.batches.values()]

    def add_routes(self, router):
        router.add_post("/v1/files", self._upload)
        router.add_get("/v1/files/{id}-{kind}/content", self._openai_results)
        router.add_get("/v1/messages/batches/{id}/results", self._anthropic_results)
        for path in ("/v1/batches", "/v1/messages/batches"):
            router.add_post(path, self._create)
            router.add_get(path, self._list)
            router.add_get(path + "/{id}", self._retrieve)

    async def _upload(self, request):
        form = await request.post()
        assert form["purpose"] == "batch"
        assert form["file"].filename.endswith(".jsonl")
        with form["file"].file as file:
            self.files[name := f"file{len(self.files)}"] = list(map(json.loads, file))
        return self.on("upload") or web.json_response({"id": name, "object": "file"})

    async def _create(self, request):
        given = await request.json()
        if (response := self.on("before")) is not None:
            return response
        if "messages" in request.path:
            assert "x-api-key" in request.headers or "authorization" in request.headers
            assert request.headers["anthropic-version"]
            bodies = {one["custom_id"]: one["params"] for one in given["requests"]}
        else:
            lines = self.files[given["input_file_id"]]
            assert {(one["method"], one["url"]) for one in lines} == {("POST", given["endpoint"])}
            assert given["completion_window"] == "24h"
            bodies = {one["custom_id"]: one["body"] for one in lines}
        assert max(map(len, bodies)) <= 64
        batch = Batch(f"batch{len(self.batches)}", bodies, given.get("metadata"))
        self.batches[batch.id] = batch
        if (response := self.on("during")) is not None:
            return response
        return web.json_response(self._shown(batch, request))

    async def _retrieve(self, request):
        if (batch := self.batches.get(request.match_info["id"])) is None:
            return web.json_response({"error": {"message": "No such batch."}}, status=404)
        self.on("after")
        return web.json_response(self._shown(self._worked(batch), request))

    async def _list(self, request):
        names = list(reversed(self.batches))
        after = request.query.get("after_id" if "messages" in request.path else "after")
        names = names[names.index(after) + 1 :] if after else names
        data = [self._shown(self._worked(self.batches[name]), request) for name in names[:PAGE]]
        last = data[-1]["id"] if data else None
        return web.json_response({"data": data, "has_more": len(names) > PAGE, "last_id": last})

    def _worked(self, batch):
        if batch.answers is None and not self.holds:
            batch.verdict, batch.answers = self.verdict(batch), dict.fromkeys(batch.bodies)
            for key, body in () if batch.verdict else batch.bodies.items():
                self.answered.append(seen := Seen(len(self.answered), time.monotonic(), body, None))
                batch.answers[key] = self.behaviour(seen)
        return batch

    def _shown(self, batch, request):
        if "messages" in request.path:
            made, is_over = datetime.fromtimestamp(batch.made, UTC).isoformat(), bool(batch.answers)
            counts = dict.fromkeys(("processing", "succeeded", "errored", "canceled", "expired"), 0)
            return {
                "id": batch.id,
                "type": "message_batch",
                "created_at": made,
                "expires_at": made,
                "cancel_initiated_at": made if batch.verdict else None,
                "processing_status": "ended" if is_over else "in_progress",
                "request_counts": counts
                | {"succeeded" if is_over else "processing": len(batch.bodies)},
                "results_url": f"{self.url}/messages/batches/{batch.id}/results"
                if is_over
                else None,
            }
        shown = {
            "id": batch.id,
            "object": "batch",
            "created_at": int(batch.made),
            "endpoint": "/v1/chat/completions",
            "completion_window": "24h",
            "input_file_id": "file",
            "metadata": batch.metadata,
            "status": batch.verdict or "in_progress",
        }
        if batch.verdict not in (None, "cancelled"):
            errors = {"data": [{"code": batch.verdict, "message": f"It says {batch.verdict}."}]}
            return shown | {"status": "failed", "errors": errors}
        if batch.answers and not batch.verdict:
            shown["status"] = "expired" if None in batch.answers.values() else "completed"
            shown |= {f"{kind}_file_id": f"{batch.id}-{kind}" for kind in ("output", "error")}
        return shown

    async def _openai_results(self, request):
        batch, lines = self.batches[request.match_info["id"]], []
        for key, answer in batch.answers.items():
            line, kind = {"custom_id": key, "response": None, "error": None}, "error"
            if answer is None:
                line["error"] = {"code": "batch_expired", "message": "The window has expired."}
            elif isinstance(answer, Fail):
                line["response"] = {
                    "status_code": answer.status,
                    "body": {"error": {"message": answer.body}},
                }
            else:
                body, kind = as_body(answer, "openai", batch.bodies[key]["model"]), "output"
                line["response"] = {"status_code": 200, "body": body}
            lines += [line] * (kind == request.match_info["kind"])
        return self._lines(lines)

    async def _anthropic_results(self, request):
        batch, lines = self.batches[request.match_info["id"]], []
        for key, answer in batch.answers.items():
            result = {"type": "canceled" if batch.verdict else "expired"}
            if isinstance(answer, Fail):
                kind = {400: "invalid_request_error", 402: "billing_error"}.get(
                    answer.status, "api_error"
                )
                error = {"type": "error", "error": {"type": kind, "message": answer.body}}
                result = {"type": "errored", "error": error}
            elif answer:
                message = as_body(answer, "anthropic", batch.bodies[key]["model"])
                result = {"type": "succeeded", "message": message}
            lines.append({"custom_id": key, "result": result})
        return self._lines(lines)

    def _lines(self, lines):
        self.on("results")
        text = "".join(json.dumps(line) + "\n" for line in reversed(lines))  # In no set order.
        return web.Response(text=text, content_type="application/binary")
