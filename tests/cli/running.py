"""Commands, run in this process: a subprocess would spend a second on imports."""

import asyncio
import json

from click.testing import CliRunner

from proxy.audit.records import Recorder
from proxy.audit.redaction import Redactor
from proxy.cli.main import main
from tests.support.script import call, say


def invoke(*arguments, **environ):
    return CliRunner().invoke(main, arguments, prog_name="ecluse", env=environ, catch_exceptions=False)


async def ecluse(site, *arguments, **environ):
    return await asyncio.to_thread(invoke, *arguments, "--config", str(site.config), **site.environ, **environ)


def objects(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def note(text, *, agent="default", conversation="c"):
    """A record that is easy to know again."""
    return Recorder(Redactor([]), "policy", agent).error(conversation, text)


def named(proxy, conversation, *, principal=None, name=None, client="chat"):
    agent = proxy.agent(client, name=name)
    agent.headers["x-ecluse-conversation"] = conversation
    if principal:
        agent.headers["x-ecluse-principal"] = principal
    return agent


async def tries(model, agent, *tools):
    """Which of these tools the agent runs, when the model calls each in turn."""
    before = len(agent.tools_run)
    model.will(*[call(tool) if isinstance(tool, str) else tool for tool in tools], say("Done."))
    await agent.run("Go on.")
    return agent.tools_run[before:]
