import gc
import sys

import pytest

from proxy.config.functions import load_function
from proxy.config.load import ConfigError, loads

PATH = ("approvals", "hook")


@pytest.fixture
def read(tmp_path):
    def write_and_load(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
        return loads('[approvals]\nhook = "desk:f"', tmp_path / "ecluse.toml", upstream="openai")

    return write_and_load


def test_a_file_may_share_a_name_with_our_packages_and_import_its_siblings(read):
    ours = sys.modules["rules"], sys.modules["proxy"], list(sys.path)
    config = read(
        {
            "proxy.py": "import json, rules, lib.more\nfrom . import rules as same\n"
            "def f():\n    from late import C\n    return json.dumps([rules.A, same.A, lib.more.B, C])",
            "rules.py": "A = 1",
            "lib/more.py": "from rules import A\nB = A + 1",
            "late.py": "C = 3",
            "json.py": "raise SystemExit",
        }
    )
    assert load_function(config, "proxy:f", PATH)() == "[1, 1, 2, 3]"
    assert (sys.modules["rules"], sys.modules["proxy"], sys.path) == ours


@pytest.mark.parametrize("name", ["hooks.desk:f", "hooks/desk.py:f", "./hooks/desk:f"])
def test_a_file_may_be_in_a_folder(read, name):
    config = read({"hooks/desk.py": "import dataclasses\n@dataclasses.dataclass\nclass f:\n    a: 'int' = 7"})
    assert load_function(config, name, PATH)().a == 7


def test_a_reload_reads_every_file_afresh_and_the_old_ones_are_let_go(read):
    old = read({"desk.py": "import limit\ndef f(): return limit.N", "limit.py": "N = 1"})
    before = load_function(old, "desk:f", PATH)
    assert load_function(old, "desk:f", PATH) is before
    new = read({"limit.py": "N = 2"})
    assert (before(), load_function(new, "desk:f", PATH)()) == (1, 2)
    del old
    gc.collect()
    assert before.__module__ not in sys.modules


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({}, r"no file .*desk\.py"),
        ({"desk.py": "def g(call): ..."}, 'no function "f"(?s:.*)It defines g'),
        ({"desk.py": "f = 3"}, 'no function "f"'),
        ({"desk.py": "\ndef f(:"}, r"SyntaxError.*desk\.py, line 2"),
        ({"desk.py": "\nimport not_installed"}, r"not_installed.*desk\.py, line 2"),
        ({"desk.py": "raise SystemExit(0)"}, "SystemExit"),
    ],
)
def test_a_function_that_cannot_be_loaded_is_a_mistake_on_its_line(read, files, said):
    with pytest.raises(ConfigError, match=rf"ecluse\.toml:2: .*{said}"):
        load_function(read(files), "desk:f", PATH)
