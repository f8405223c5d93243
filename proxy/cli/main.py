"""The `ecluse` command. A command's module imports what is slow inside its function, so that `--help` is quick."""

from importlib import import_module

import click

COMMANDS = {
    "Start": ("demo", "init", "check", "serve", "run"),
    "Look": ("logs", "show"),
    "Answer": ("approvals", "approve", "reject", "unlabel"),
    "Work on a policy": ("suggest", "eval", "test", "replay"),
    "Erase": ("forget", "prune"),
}


class Commands(click.Group):
    """Each command is the `command` of the module of its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in COMMANDS.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"proxy.cli.{cmd_name}").command
        return command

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
