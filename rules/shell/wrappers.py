"""Programs that run their arguments as a command, and where among the arguments that command starts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rules.shell.words import WORDS, is_known, is_several


@dataclass(frozen=True, slots=True)
class Wrapper:
    """An option in none of these lists is tried both with a value and without, so a short list errs towards true."""

    valued: str = ""  # options that take a value
    plain: str = ""  # options that take none
    scripts: str = ""  # options whose value is a shell line
    inert: str = ""  # options with which nothing is run
    operands: int = 0  # words before the command, such as a duration or a host
    joins: bool = False  # the command's words are joined and given to a shell
    has_shell: bool = False  # with no command, it starts a shell that reads its input


SUDO = Wrapper(
    valued="-a -C -D -g -p -R -r -T -t -U -u --user --group --chdir",
    plain="-A -B -b -E -H -i -k -N -n -P -S -s --login --shell --preserve-env --non-interactive",
    inert="-l -v -V -K --list --validate --version",
    has_shell=True,
)
SU = Wrapper(
    valued="-g -G -w",
    plain="-l -m -p -f -P --login",
    scripts="-c --command --session-command -s --shell",
    operands=1,
    has_shell=True,
)
CONTAINER = Wrapper(
    valued="-e -u -w -v -p -l -m -h --env --user --workdir --volume --name --network --publish --mount --env-file",
    plain="-i -t -d -T -P --rm --interactive --tty --detach --privileged --init",
    operands=1,
)
PACKAGE = Wrapper(
    valued="--with --python --package --project --directory --extra --group --from --name --prefix",
    plain="-y -q --yes --frozen --locked --no-sync --quiet",
    scripts="-c --call",
)
NAMESPACE = Wrapper(has_shell=True)

WRAPPERS = {
    "sudo": SUDO,
    "doas": Wrapper(valued="-u -C -a", plain="-n -s", has_shell=True),
    "su": SU,
    "runuser": Wrapper(valued="-u -g -G", scripts=SU.scripts, has_shell=True),
    "sg": Wrapper(scripts="-c", operands=1, joins=True, has_shell=True),
    "env": Wrapper(valued="-u -C -P -a --unset --chdir", plain="-i -0 -v", scripts="-S --split-string"),
    "command": Wrapper(plain="-p", inert="-v -V"),
    "exec": Wrapper(valued="-a", plain="-c -l"),
    "time": Wrapper(valued="-f -o --format --output", plain="-p -v -a -l -q"),
    "timeout": Wrapper(valued="-k -s --signal --kill-after", plain="-v --foreground --preserve-status", operands=1),
    "nice": Wrapper(valued="-n --adjustment"),
    "ionice": Wrapper(valued="-c -n -p", plain="-t"),
    "stdbuf": Wrapper(valued="-i -o -e"),
    "flock": Wrapper(valued="-w -E", plain="-n -s -x -o -u -e -F", scripts="-c --command", operands=1),
    "script": Wrapper(plain="-q -a -e -f", scripts="-c --command", operands=1, has_shell=True),
    "chroot": Wrapper(operands=1, has_shell=True),
    "watch": Wrapper(valued="-n --interval", plain="-d -t -b -e -g -c -x -p", joins=True),
    "ssh": Wrapper(
        valued="-B -b -c -D -E -e -F -I -i -J -L -l -m -O -o -P -p -Q -R -S -W -w",
        plain="-4 -6 -A -a -C -f -g -K -k -M -n -q -s -T -t -v -X -x -Y -y",
        inert="-V -G -N",
        operands=1,
        joins=True,
        has_shell=True,
    ),
    "sshpass": Wrapper(valued="-p -f -d -P", plain="-e -v"),
    "xargs": Wrapper(valued="-a -d -E -I -J -L -n -P -s --max-args --max-procs", plain="-0 -r -t -p -x -o --null"),
    "strace": Wrapper(valued="-e -o -p -s -u -E", plain="-f -c -t -T -v -y"),
    "entr": Wrapper(plain="-a -c -d -n -p -r -s -z", joins=True),
    "screen": Wrapper(valued="-S", plain="-d -m -D -L"),
    **dict.fromkeys(["pkexec", "run0", "nsenter", "unshare", "fakeroot", "firejail", "newgrp"], NAMESPACE),
    **dict.fromkeys(["taskset", "chrt", "gosu", "su-exec", "faketime", "repeat", "setarch"], Wrapper(operands=1)),
    **dict.fromkeys(["npx", "pnpx", "bunx", "uvx"], PACKAGE),
    **dict.fromkeys(
        [
            *("builtin", "nohup", "setsid", "busybox", "toybox", "noglob", "nocorrect", "caffeinate", "unbuffer"),
            *("chronic", "ltrace", "valgrind", "setpriv", "prlimit", "numactl", "systemd-run", "systemd-inhibit"),
            *("xvfb-run", "dbus-run-session", "proxychains", "proxychains4", "torsocks", "tsocks", "eatmydata"),
            *("tini", "dumb-init", "rlwrap", "xcrun", "arch", "sandbox-exec", "cross-env", "dotenv", "wsl", "winpty"),
        ],
        Wrapper(),
    ),
}
WRAPPERS |= {f"g{name}": WRAPPERS[name] for name in ("timeout", "xargs", "env", "nice", "nohup", "time", "stdbuf")}

# Programs that are wrappers after a certain word.
SUBCOMMAND_WRAPPERS = {
    **{name: {"exec": CONTAINER, "run": CONTAINER} for name in ("docker", "podman", "nerdctl", "docker-compose")},
    **{name: {"run": PACKAGE} for name in ("uv", "poetry", "pipenv", "pdm", "hatch", "pipx", "pixi", "rye")},
    **{name: {"run": Wrapper(valued="-n -p --name --prefix")} for name in ("conda", "mamba", "micromamba")},
    **{name: {"exec": PACKAGE, "dlx": PACKAGE, "x": PACKAGE} for name in ("npm", "pnpm", "yarn", "bun")},
    **{name: {"exec": Wrapper()} for name in ("bundle", "rbenv", "pyenv", "asdf")},
    **{
        name: {"exec": Wrapper(valued="-n -c", plain="-i -t", operands=1)} for name in ("kubectl", "oc", "direnv", "ip")
    },
    "git": {"foreach": Wrapper(plain="-q --quiet --recursive", joins=True)},
    "perf": dict.fromkeys(["stat", "record"], Wrapper()),
}


@dataclass(frozen=True, slots=True)
class Start:
    """One reading of a wrapper's arguments: the command starts at this index, or an option gave this shell line."""

    index: int
    script: str | None = None


def starts(wrapper: Wrapper, args: Sequence[str]) -> Iterator[Start]:
    pending, seen = [(0, wrapper.operands)], set()
    while pending:
        index, operands = state = pending.pop()
        if state in seen:
            continue
        seen.add(state)
        if index >= len(args):
            yield Start(len(args))
        elif is_several(word := args[index]):
            yield Start(index, WORDS)
        elif word.startswith("-"):
            for width, script in _option(wrapper, word, args[index + 1 : index + 2]):
                if script is None:
                    pending.append((index + width, operands))
                else:
                    yield Start(index + width, script)
        elif operands:
            pending.append((index + 1, operands - 1))
        elif "=" in word[1:] and is_known(word.partition("=")[0]) and not wrapper.joins:
            pending.append((index + 1, 0))
        else:
            yield Start(index)


def _option(wrapper: Wrapper, word: str, following: Sequence[str]) -> Iterator[tuple[int, str | None]]:
    """The ways to read an option: how many words it takes, and the shell line that it gives."""
    if word.startswith("--") and word != "--":
        name, equals, attached = word.partition("=")
        options = [(name, attached if equals else None)]
    else:
        options = [("-" + letter, word[n + 2 :] or None) for n, letter in enumerate(word[1:32].strip("-"))]
    for name, value in options:
        if name in wrapper.inert.split():
            return
        if any(script.startswith(name) for script in wrapper.scripts.split()) or not is_known(name):
            yield (2, "".join(following)) if value is None and is_known(name) else (1, value or WORDS)
            return
        if name not in wrapper.plain.split():
            if value is None and any(map(is_several, following)):
                yield 2, WORDS
            yield (2 if value is None else 1), None
            if name in wrapper.valued.split():
                return
    yield 1, (WORDS if len(word) > 32 and not word.startswith("--") else None)
