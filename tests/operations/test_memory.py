"""`[limits] memory_mib`."""

import asyncio
import gzip
import itertools
import json
import sys
from types import SimpleNamespace

import pytest

from proxy import offload
from proxy.config.settings import Limits
from proxy.dialects import jsonio
from proxy.gateway import memory
from tests.operations.kit import CHAT, fetch, on_sqlite, post, request
from tests.support.script import say
from tests.support.waiting import until

MIB = 1 << 20
LARGE = "word " * 100_000  # One such request fits in 3 MiB, and two do not.
LIMIT = "[limits]\nmemory_mib = 3"


@on_sqlite
async def test_a_request_that_finds_no_room_waits_and_is_then_refused_while_small_ones_pass(site, model, monkeypatch):
    proxy, answer = await site.start(LIMIT), asyncio.Event()
    model.will(say("First.").after(answer))
    model.otherwise = lambda _: say("Later.")
    first = asyncio.create_task(post(proxy.url, LARGE))
    await model.was_asked()
    with monkeypatch.context() as patch:
        patch.setattr(memory, "MAX_WAIT_SECONDS", 0.05)
        refused = await post(proxy.url, LARGE)
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1") and "memory_mib" in refused.error
    assert "x-should-retry" not in refused.headers

    waiting = asyncio.create_task(post(proxy.url, LARGE))
    assert (await post(proxy.url)).status == 200
    assert len(model.requests) == 2
    answer.set()
    assert [(await task).status for task in (first, waiting)] == [200, 200]
    assert proxy.server.gateway.memory.reserved == 0


@on_sqlite
async def test_a_client_that_hangs_up_gives_its_memory_back(site, model):
    proxy = await site.start(LIMIT)
    model.will(say("Late.").after(asyncio.Event()))
    client = asyncio.create_task(post(proxy.url, LARGE))
    await model.was_asked()
    assert proxy.server.gateway.memory.reserved > len(LARGE)
    client.cancel()
    await until(lambda: proxy.server.gateway.memory.reserved == 0)


@on_sqlite
@pytest.mark.parametrize(
    ("extra", "status"),
    [("a" * 2 * MIB, 200), ("a" * 6 * MIB, 503), ([[]] * (MIB // 2), 503)],
    ids=["fits", "too long", "too many values"],
)
async def test_a_body_counts_by_what_it_unpacks_to(site, model, extra, status):
    proxy = await site.start("[limits]\nmemory_mib = 20")
    model.otherwise = lambda _: say("Seen.")
    body = gzip.compress(json.dumps(request(extra=extra)).encode())
    answer = await fetch("POST", proxy.url + CHAT, data=body, headers={"Content-Encoding": "gzip"})
    assert (answer.status, len(model.requests)) == (status, status == 200)
    assert answer.headers.get("x-should-retry") == (None if status == 200 else "false")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 400 * MIB, "memory.max": 800 * MIB}),
        ("4:memory:/host/only\n1:cpu:/", {"memory/memory.limit_in_bytes": 400 * MIB}),
    ],
)
def test_the_default_follows_the_tightest_cgroup_and_is_shared_by_workers(tmp_path, membership, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership, "proc/self/status": "VmRSS:\t 102400 kB"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert [memory.free_bytes(workers, tmp_path) / MIB for workers in (1, 2)] == [300, 100]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a system with rlimits")
def test_the_default_follows_a_cap_on_address_space(tmp_path, monkeypatch):
    import resource

    caps = {resource.RLIMIT_AS: 500 * MIB}
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (caps.get(kind, resource.RLIM_INFINITY),) * 2)
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/status").write_text("VmSize:\t 409600 kB\n")
    assert memory.free_bytes(4, tmp_path) == 50 * MIB


def test_a_large_text_is_read_alike_and_not_by_orjson(monkeypatch):
    raw = b'{"a": [1, 2.5, -0.0, 1e3, 123456789012345678901234, "\\u00e9", null, {}]}'
    expected = repr(jsonio.loads_whole(raw))
    monkeypatch.setattr(jsonio, "MAX_ORJSON_BYTES", 10)
    monkeypatch.delattr(jsonio.orjson, "loads")
    assert {repr(jsonio.loads(raw)), repr(jsonio.loads_whole(raw)), repr(jsonio.loads_exact(raw)[0])} == {expected}


@pytest.mark.parametrize("slice_chars", [1, 2, 5])
def test_a_large_value_is_written_in_steps_to_the_same_bytes(monkeypatch, slice_chars):
    monkeypatch.setattr("rules.text.slices.COPIED_CHARS", slice_chars)
    deep = json.loads('[{"a":' * 20 + '"end"' + "}]" * 20)
    value = {'k"é': ['a "b"\n\\ é 😀 \ud83d', "", 1e300, 10**30, True, None, {}, [], [[], {}]], "deep": deep}
    written = jsonio.dumps(value, expected_bytes=jsonio.MAX_ORJSON_BYTES + 1)
    assert written == json.dumps(value, separators=(",", ":")).encode()


def test_a_repeated_key_is_noticed_in_a_large_text_too(monkeypatch):
    monkeypatch.setattr(jsonio, "MAX_ORJSON_BYTES", 10)
    assert jsonio.loads_exact(b'{"a": {"b": 1, "c": 2}}') == ({"a": {"b": 1, "c": 2}}, True)
    value, is_unambiguous = jsonio.loads_exact(b'{"a": {"b": 1, "b": 2}}')
    assert (jsonio.as_written(value), is_unambiguous) == ('{"a":{"b":1,"b":2}}', False)


async def test_long_work_pauses_in_a_thread_and_never_on_the_event_loop(monkeypatch):
    pauses = []
    monkeypatch.setattr(offload, "time", SimpleNamespace(perf_counter=itertools.count().__next__, sleep=pauses.append))

    def work():
        return offload.Pacer().after("a"), list(offload.paced("bc"))

    assert (work(), pauses) == (("a", ["b", "c"]), [])
    assert (await asyncio.to_thread(work), pauses) == (("a", ["b", "c"]), [offload.MAX_PAUSE_SECONDS] * 3)


def test_a_long_string_is_hashed_whole_and_is_not_given_to_orjson(monkeypatch):
    written, dumps = [], jsonio.orjson.dumps
    monkeypatch.setattr(jsonio, "MAX_ORJSON_BYTES", 100)
    monkeypatch.setattr(jsonio.orjson, "dumps", lambda value: written.append(dumps(value)) or written[-1])
    images = [{"source": [{"data": "a" * 1000 + end}]} for end in "aab"]
    first, same, other = map(jsonio.digest, images)
    assert first == same != other
    assert json.loads(jsonio.dumps(images, expected_bytes=3000)) == images
    assert max(map(len, written)) < 100


@pytest.mark.parametrize("announced", [0, 1000, 2000])
async def test_a_small_body_is_counted_whole_whatever_length_was_announced(announced):
    budget = memory.MemoryBudget()
    reservation = memory.Reservation(budget, Limits())
    await reservation.expect(announced)
    await reservation.add(b"a" * 2000)
    assert budget.reserved == memory.BYTES_PER_REQUEST + 2000 * memory.COPIES_OF_ASCII
