import asyncio
import json
import os
import re
import stat
from pathlib import Path

import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from tests.conftest import DONE, USAGE, event, free_port, until
from tests.prompts import chat, clocked, user

CHAT = "/v1/chat/completions"


async def get(http, url):
    return await (await http.get(url)).json()


async def samples(http, url):
    families = text_string_to_metric_families(await (await http.get(f"{url}/metrics")).text())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


async def test_health_follows_the_engine_and_liveness_does_not(sors, engine, http):
    url, lost = await sors(), await sors(vllm_backend=f"127.0.0.1:{free_port()}")
    assert (await get(http, f"{url}/health"))["backend"]["status"] == "ok"
    engine.replies(status=503)
    statuses = [
        (await http.get(address)).status for address in (f"{url}/health", f"{lost}/health", f"{lost}/sors/live")
    ]
    assert statuses == [503, 503, 200]


async def test_stats_and_metrics(sors, engine, http):
    url = await sors()
    for number in range(4):
        await http.post(url + CHAT, json=clocked(number))
    await http.get(f"{url}/made/up")
    stats, metrics = await get(http, f"{url}/stats"), await samples(http, url)
    assert stats["outcomes"] == {"learning": 1, "reordered": 3, "passthrough": 1}
    assert stats["blocks"]["dynamic"] == 2 and stats["blocks"]["static"] > 5
    assert metrics["sors_requests_total", "reordered", CHAT, "200"] == 3
    assert (metrics["sors_prompt_tokens_total",], metrics["sors_cached_tokens_total",]) == (400, 256)
    assert metrics["sors_planning_seconds_count",] == metrics["sors_first_byte_seconds_count", "engine"] == 4
    assert not re.search("Rules|made", json.dumps([stats, list(metrics), await get(http, f"{url}/metrics/json")]))
    await http.get(f"{url}/sors/backend/metrics")
    assert engine.received[-1].target == "/metrics"


async def test_usage_is_read_from_a_stream_in_any_pieces(sors, engine, http):
    whole = event('"usage":{"prompt_tokens":9}') * 200 + event(finish="stop", usage=USAGE) + DONE
    gate = asyncio.Event()
    engine.streams(whole[:-300], gate, *(step for i in range(-300, 0) for step in (whole[i:][:1], 0)))
    url = await sors()
    response = await http.post(url + CHAT, json=chat(user("Hi")))
    assert (await get(http, f"{url}/metrics/json"))["in_flight"] == 1
    gate.set()
    assert await response.read() == whole
    tokens = (await get(http, f"{url}/metrics/json"))["tokens"]
    assert (tokens["prompt"], tokens["cached"]) == (100, 64)


async def test_model_names_are_bounded(sors, http):
    url = await sors()
    for number in range(30):
        await http.post(url + CHAT, json=chat(user("Hi")) | {"model": f"{number}" * 100})
    models = (await get(http, f"{url}/metrics/json"))["models"]
    assert len(models) == 21 and max(map(len, models)) == 80 and sum(models.values()) == 30


async def test_metrics_can_be_switched_off(sors, engine, http):
    url = await sors(enable_metrics=False)
    statuses = [(await http.get(url + path)).status for path in ("/metrics", "/metrics/json", "/sors/", "/stats")]
    assert (statuses, engine.received) == ([404, 404, 404, 200], [])


async def test_the_grafana_dashboard_uses_metrics_that_exist(sors, http):
    url = await sors(enable_prompt_cache=True)
    await http.post(url + CHAT, json=clocked(0))
    dashboard = json.loads((Path(__file__).parents[2] / "deploy" / "grafana.json").read_text())
    used = {
        name
        for panel in dashboard["panels"]
        for target in panel["targets"]
        for name in re.findall(r"sors_\w+", target["expr"])
    }
    assert len(used) > 8 and used <= {key[0] for key in await samples(http, url)}


async def test_dry_run_changes_nothing_and_reports_what_would_be_saved(sors, engine, http):
    url = await sors(dry_run=True, enable_prompt_cache=True)
    requests = [*map(clocked, range(20)), *[chat(user("<dynamic>a</dynamic><static>b</static>"))] * 2]
    responses = [await http.post(url + CHAT, json=request) for request in requests]
    assert [r.body for r in engine.received] == [json.dumps(request).encode() for request in requests]
    assert {(r.headers["X-Sors-Outcome"], r.headers.get("X-Sors-Cache")) for r in responses} == {("dry_run", None)}
    stats = await get(http, f"{url}/stats")
    assert stats["dry_run_outcomes"] == {"learning": 1, "reordered": 21}
    assert stats["estimated_reuse"]["as_sent"] < 0.05 and stats["estimated_reuse"]["sors"] > 0.7
    assert (await samples(http, url))["sors_dry_run_requests_total", "reordered"] == 21


async def test_recording_is_private_capped_and_without_credentials(sors, http, tmp_path, caplog):
    path = tmp_path / "log.jsonl"
    path.touch(0o644)
    url = await sors(record_file=str(path), record_max_bytes=5000)
    for number in range(4):
        await http.post(
            f"{url}{CHAT}?key=SECRET", data=json.dumps(clocked(number), indent=1), headers={"X-Api-Key": "SECRET"}
        )
    await until(lambda: "RECORD_MAX_BYTES" in caplog.text)
    assert [json.loads(line)["body"] for line in path.read_text().splitlines()] == [clocked(0), clocked(1)]
    assert stat.S_IMODE(os.stat(path).st_mode) == 0o600 and "SECRET" not in path.read_text()


@pytest.mark.parametrize(("readiness", "health"), [(503, 503), (200, 200), (404, 200), (401, 200)])
async def test_health_asks_a_router_whether_it_has_workers(sors, engine, http, readiness, health):
    engine.answer = lambda request: asyncio.sleep(
        0, web.Response(status=readiness if request.path == "/readiness" else 200)
    )
    assert (await http.get(f"{await sors()}/health")).status == health


@pytest.mark.parametrize("piece", [997, 4099, 1 << 20])
@pytest.mark.parametrize(("path", "name"), [("/v1/responses", "input_tokens"), (CHAT, "prompt_tokens")])
async def test_usage_is_read_whatever_follows_it(sors, engine, http, piece, path, name):
    tools = [{"parameters": {"usage": {"type": "integer", "minimum": 1}}, "description": "x" * 900}] * 30
    closing = {"usage": {name: 100, "details": {"cached_tokens": 64}}, "instructions": "y" * 20_000, "tools": tools}
    whole = event("a") * 50 + b"data: %b\n\n" % json.dumps({"type": "response.completed", "response": closing}).encode()
    engine.streams(*(step for at in range(0, len(whole), piece) for step in (0.001, whole[at : at + piece])))
    url = await sors()
    assert await (await http.post(url + path, json=chat(user("Hi")))).read() == whole
    tokens = (await get(http, f"{url}/metrics/json"))["tokens"]
    assert (tokens["prompt"], tokens["cached"]) == (100, 64)


async def test_a_record_is_not_glued_to_half_a_line(sors, http, tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_bytes(b'{"half')
    url = await sors(record_file=str(path))
    for number in range(2):
        await http.post(url + CHAT, json=clocked(number))
    await until(lambda: path.read_text().count("format_version") == 2 and path.read_text().endswith("\n"))
    half, *lines = path.read_text().splitlines()
    assert half == '{"half' and [json.loads(line)["body"] for line in lines] == [clocked(0), clocked(1)]
