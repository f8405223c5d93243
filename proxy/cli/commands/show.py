from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import click

from proxy.cli.common import config_option, echo_json, json_option, load_config, on_store, reported, while_read
from proxy.cli.naming import ambiguous, naming_options, resolve, unknown

if TYPE_CHECKING:
    from proxy.store.queries.names import Holder
    from proxy.store.store import Store
    from rules.rulebook import Rulebook

MOST_STORIES = 10


@click.command("show")
@naming_options
@click.option("--wire", is_flag=True, help="Add the hidden rounds, unmasked: what the model said and read in them.")
@json_option
@config_option
def command(
    conversation: str, agent: str | None, principal: str | None, wire: bool, as_json: bool, config_path: str | None
) -> None:
    """Tell one conversation's story: calls, labels and refusals.

    CONVERSATION is a name from `ecluse logs`. The start of one that Ecluse made up, such as c-3fa9, is enough.
    """
    from proxy.cli.story import Narrator
    from proxy.turn.setup import rulebooks_of

    config = load_config(config_path)
    with reported():
        rulebooks = rulebooks_of(config)

    async def work(store: "Store") -> None:
        name, holders = await resolve(store, conversation, agent, principal)
        if len(holders) > MOST_STORIES:
            raise ambiguous(name, holders)
        for number, holder in enumerate(holders):
            story = _story(store, name, holder, rulebooks, wire=wire)
            if as_json:
                async for part in story:
                    echo_json(part)
            else:
                await Narrator(wire=wire).tell(story, is_first=not number)

    def missing() -> NoReturn:
        raise unknown(conversation)

    with while_read():
        on_store(config, work, missing)


async def _story(
    store: "Store", name: str, holder: "Holder", rulebooks: "Mapping[str, Rulebook]", *, wire: bool
) -> AsyncIterator[dict[str, Any]]:
    """How the conversation stands, then its records, then its hidden rounds."""
    import time

    from proxy.audit.records import iso
    from proxy.memory.standing import Family
    from proxy.store.queries import log
    from proxy.store.rows import decode

    family = await Family.read(store, name, holder.principal, rulebooks)
    state = family.members.get(holder.agent)  # none once retention has left only its log
    whose = {"agent": holder.agent, "conversation": name, "principal": holder.principal}
    yield {
        "kind": "conversation",
        **whose,
        "began": iso(state.created) if state else None,
        "labels": family.causes(holder.agent, time.time()) if state else {},
    }
    async for logged in log.every(store, log.Filter(agent=holder.agent, conversation=name)):
        if logged.record["principal"] == holder.principal:
            yield logged.record
    for row in reversed(await store.echoes(state.key)) if state and wire else ():
        if hidden := decode(row.data)["hidden"]:
            yield {"time": iso(row.time), "kind": "hidden_round", **whose, "hidden": hidden}
