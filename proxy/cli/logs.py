import click

from proxy.cli.common import config_option, echo_json, json_option, load_config, on_store


@click.command("logs")
@config_option
@click.option("--agent")
@click.option("--decision")
@json_option
def command(config_path, as_json, **filters) -> None:
    """Print the audit log, oldest first."""
    from proxy.store import log

    async def work(store):
        async for logged in log.every(store, log.Filter(**filters)):
            echo_json(logged.record)

    on_store(load_config(config_path), work, lambda: None)
