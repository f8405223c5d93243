"""The speed benchmark's command line."""

import argparse
import asyncio
import os
import platform
import resource
import sqlite3
from collections.abc import AsyncIterator
from importlib.metadata import version
from pathlib import Path

from benchmarks.speed import coding_agent, features, growth, servers, stalls
from benchmarks.speed.chart import chart
from benchmarks.speed.compare import compare, tables

PARTS = ("compare", "footprint", "history", "turns", "store", "time", "deployment", "coding", "features", "stalls")


async def run(options: argparse.Namespace) -> None:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("ecluse", "aiohttp", "uvloop"))
    print(f"{os.cpu_count()} cores, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, {libraries}")
    if "compare" in options.only:
        results = await compare(options.seconds, with_litellm=not options.no_litellm)
        print(*tables(results), sep="\n", flush=True)
        if options.chart:
            options.chart.write_text(chart(results), encoding="utf-8")
    with servers.provider() as provider:
        parts = {
            "footprint": growth.footprint(provider.url),
            "history": growth.by_history(provider.url),
            "turns": growth.by_turns(provider.url),
            "store": growth.by_store(provider.url),
            "time": growth.by_time(provider.url),
            "deployment": growth.by_deployment(provider.url, options.postgres),
        }
        if measures := [lines for name, lines in parts.items() if name in options.only]:
            await _print_table("Measure | Result", *measures)
        if "coding" in options.only:
            heading = "History | First token ms: relay | Ecluse | Later by | CPU ms: relay | Ecluse"
            await _print_table(heading, coding_agent.by_history(provider))
        if "features" in options.only:
            heading = "Feature | CPU ms without | Added | Ten times the size: without | Added | Growth"
            await _print_table(heading, features.by_feature(provider))
        if "stalls" in options.only:
            heading = "Request | Policy | CPU | Peak memory | Longest other turn, CPU | By the clock"
            await _print_table(heading, stalls.by_input(provider.url))


async def _print_table(heading: str, *parts: AsyncIterator[str]) -> None:
    print(f"\n| {heading} |\n|{'---|' * len(heading.split('|'))}")
    for part in parts:
        async for line in part:
            print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description="What the proxy costs. Prints Markdown.")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seconds", type=float, default=1.0, help="the least time of each run in the comparison")
    parser.add_argument("--no-litellm", action="store_true", help=f"leave out LiteLLM {servers.LITELLM}")
    parser.add_argument("--postgres", metavar="URL", help="an empty PostgreSQL database to measure on too")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(8192, most := resource.getrlimit(resource.RLIMIT_NOFILE)[1]), most))
    asyncio.run(run(parser.parse_args()))


if __name__ == "__main__":
    main()
