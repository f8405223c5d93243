"""The `ecluse` command. A command's module imports what is slow inside its function, so that `--help` is quick."""

import io
import sys
from importlib import import_module
from typing import Any

import click

COMMANDS = {
    "Start": ("demo", "init", "check", "serve", "run"),
    "Look": ("logs", "show"),
    "Answer": ("approvals", "approve", "reject", "unlabel"),
    "Work on a policy": ("suggest", "eval", "test", "replay"),
    "Erase": ("forget", "prune"),
}

# What people type out of habit, and no spelling would suggest.
OTHER_WORDS = {
    "start": "serve",
    "validate": "check",
    "tail": "logs",
    "deny": "reject",
    "allow": "approve",
    "help": "--help",
    "version": "--version",
}


class Commands(click.Group):
    """Each command is the `command` of the module of its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in COMMANDS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"proxy.cli.commands.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        typed, known = args[0], self.list_commands(ctx)
        if typed not in known and not typed.startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            meant = OTHER_WORDS.get(typed) or next(iter(get_close_matches(typed.lower(), known, n=1)), None)
            ctx.fail(f"No such command {typed!r}." + (f" Did you mean `ecluse {meant}`?" if meant else ""))
        return super().resolve_command(ctx, args)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0].partition("=")[0] == "--config" and not ctx.resilient_parsing:
            ctx.fail("--config goes after the command's name, as in `ecluse serve --config FILE`.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack a character that a model wrote
        try:
            return super().invoke(ctx)
        finally:
            if sys.stdout:
                sys.stdout.flush()  # click deals with a closed pipe now; at exit it would be a traceback

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in COMMANDS.items():
            commands = {name: self.get_command(ctx, name) for name in names}
            with formatter.section(heading):
                formatter.write_dl([(f"{name:9}", c.get_short_help_str(66)) for name, c in commands.items() if c])


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ecluse", message="ecluse %(version)s")
def main() -> None:
    """Ecluse stands between an AI agent and its model provider, and judges every tool call by a policy.

    New here? Run `ecluse demo`: it needs no key.
    """
