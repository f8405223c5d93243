"""The four contenders side by side, on every workload, with one client and with 32."""

import contextlib
import statistics
from collections.abc import Iterator

from benchmarks.speed import servers
from benchmarks.speed.load import WORKLOADS, Figures, measure

CLIENTS = (1, 32)
ROUNDS = 3
COLUMNS = ("CPU ms", "× relay", "Added p50 ms", "Added p99 ms", "First token ms", "Requests/s", "MB")

Results = dict[tuple[str, int], dict[str, Figures]]  # by workload and clients, then by contender


async def compare(seconds: float, *, with_litellm: bool) -> Results:
    results: Results = {}
    with contextlib.ExitStack() as stack:
        provider = stack.enter_context(servers.provider())
        starts = [servers.relay, servers.ecluse, *[servers.litellm] * with_litellm]
        contenders = [provider, *[stack.enter_context(start(provider.url)) for start in starts]]
        for server in contenders:
            await measure(server, WORKLOADS[0], 4, 0.5)  # first requests load code
        for workload in WORKLOADS:
            for clients in CLIENTS:
                # In turns, so that a change in the machine's speed falls on all alike.
                rounds = [[await measure(s, workload, clients, seconds) for s in contenders] for _ in range(ROUNDS)]
                results[workload.name, clients] = {
                    server.name: Figures(*map(statistics.median, zip(*runs, strict=True)))
                    for server, runs in zip(contenders, zip(*rounds, strict=True), strict=True)
                }
    return results


def tables(results: Results) -> Iterator[str]:
    for clients in CLIENTS:
        yield f"\n### {clients} client{'s' * (clients > 1)}\n"
        yield f"| Workload | Through | {' | '.join(COLUMNS)} |"
        yield "|---|---|--:|--:|--:|--:|--:|--:|--:|"
        for workload in WORKLOADS:
            row = results[workload.name, clients]
            direct, relay = row["No proxy"], row["Bare relay"]
            for name, f in row.items():
                first_token = f"{f.first_token_ms:.1f}" if workload.model != "whole" else ""
                if f is direct:
                    yield f"| {workload.name} | {name} | | | | | {first_token} | {f.per_second:.0f} | |"
                    continue
                cost = f"{f.cpu_ms:.2f} | {f.cpu_ms / relay.cpu_ms:.1f}"
                added = f"{f.median_ms - direct.median_ms:.1f} | {f.p99_ms - direct.p99_ms:.1f}"
                yield f"| | {name} | {cost} | {added} | {first_token} | {f.per_second:.0f} | {f.memory_mb:.0f} |"
