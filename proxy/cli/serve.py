import click

from proxy.cli.common import config_option, fail, load_config, reported


@click.command("serve")
@config_option
@click.option("--listen", metavar="HOST:PORT", help="Where agents connect, in place of [server] listen.")
@click.option("--upstream", metavar="URL", help="The default agent's provider, in place of its upstream.")
def command(config_path: str | None, listen: str | None, upstream: str | None) -> None:
    """Run the proxy."""
    import asyncio
    import signal

    import uvloop

    from proxy.server.server import ListenError, running

    config = load_config(config_path, listen=listen, upstream=upstream)

    async def serve() -> None:
        stop = asyncio.Event()
        for number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with running(config) as server:
            click.echo(f"Base URL: {server.url}/v1")
            await stop.wait()

    with reported():
        try:
            uvloop.run(serve())
        except ListenError as error:
            fail(str(error))
