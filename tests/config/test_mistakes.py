import pytest

from proxy.config.load import ConfigError, loads

AGENT = '[agents.default]\nupstream = "openai"\n'
GUARD = '[[guards]]\nname = "g"\n'


def report(text):
    with pytest.raises(ConfigError) as caught:
        loads(text)
    return str(caught.value)


def test_a_mistake_shows_its_line_and_the_likely_fix():
    assert report(AGENT + GUARD + 'afetr = ["private"]\n').splitlines() == [
        'ecluse.toml:5: guard "g": unknown setting "afetr"',
        '  5 | afetr = ["private"]',
        'Did you mean "after"?',
    ]


def test_every_mistake_is_listed_once_in_the_order_of_the_file():
    text = report('[limits]\nnesting = "3"\n[agents.a]\nupsteam = "openai"\n' + GUARD + 'mode = "watch"')
    assert [mistake.split(":")[1] for mistake in text.split("\n\n")] == ["2", "4", "7"]


# "#!" marks the line that must be named.
@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('unlisted = "dney" #!', 'Did you mean "deny"?'),
        ("validate_arguments = true #!", 'Did you mean "validate"?'),
        ("max_reasks = true #!", "whole number"),
        ("max_reasks = -1 #!", "greater than or equal to 0"),
        ('pass_routes = [\n"/v1/a",\n"batches", #!\n]', 'start with "/"'),
        ('listen = "127.0.0.1:1" #!', "It belongs under [server]."),
        ('[agents.b]\nupstream = "mistrl" #!', 'Did you mean "mistral"?'),
        ("[agents.b] #!", '"upstream" is missing'),
        ('[agents."a/b"] #!\nupstream = "openai"', "cannot stand in a URL"),
        ('[agents]\nb = "openai" #!', "[agents.NAME]"),
        ('key_env = "A"\n[agents.b] #!\nupstream = "openai"', "every agent needs one"),
        ('upstream_key_env = "A" #!\n[server]\nlisten = "0.0.0.0:1"', "loopback"),
        ("[[guard]] #!", 'Did you mean "guards"?'),
        ('[guards] #!\nname = "g"', "[[guards]]"),
        ("[[server]] #!", "[server]"),
        (GUARD + 'tools = "a" #!', 'Write tools = ["..."]'),
        (GUARD + 'after = ["privat"] #!\n[[labels]]\nname = "private"\ntools = ["a"]', '"private"'),
        (GUARD + 'max_calls = 1\nper = "agent"\nwindow = "31d" #!', "retention"),
        (GUARD + 'hook = "http://a:99999" #!', "URL"),
        ('[[labels]]\nname = "a"\ntools = ["a"]\nscope = "agent"\nexpires = "31d" #!', "retention"),
        ('[approvals]\nexpires = "31d" #!', "retention"),
        ("[approvals]\nwait = 30 #!", "duration"),
        ('[approvals]\nhook = "desk" #!', "module:function"),
        ('[approvals]\nnotify = "https://a.example"\nnotify_env = "A" #!', "not both"),
        ('[approvals]\ntoken_env = "A" #!', "needs"),
        ('[server]\nlisten = "127.0.0.1:8485" #!', "are both"),
        ("[server]\nadmin = false #!", '"off"'),
        ('[server]\ntls_key = "a.pem" #!', "tls_cert"),
        ('[server]\ndatabase = "mysql://db/x" #!', "postgresql://"),
        ('[server]\ndatabase = "postgresql://u:p@db/x" #!', "database_env"),
        ('[server]\nadmin_hosts = ["https://a.example"] #!', "host names"),
        ("[data.a] #!", 'either "file" or "url"'),
        ('[data.a]\nfile = "a.json"\ncache = "1s" #!', 'goes with "url"'),
        ('[data.a]\nurl = "https://{principal}.example/" #!', "may not choose the host"),
        ('[data.a]\nurl = "https://a.example/{user}" #!', "only {principal}"),
        ('[redaction]\npolicies = ["secret"] #!', 'Did you mean "secrets"?'),
        ("[redaction]\npatterns = ['(a'] #!", "does not compile"),
        ('[limits]\nhook = "0s" #!', "longer than zero"),
        ("[limits]\nbody_mib = nan #!", "finite"),
        ('[operators.ana]\ntoken_env = "A"\nmay = ["aprove"] #!', 'Did you mean "approve"?'),
        ('[operators.admin] #!\ntoken_env = "A"', "admin token"),
        ('mode = "observe #!\n\n', "closing quote"),
        ("mode = 'observe #!\n\n# it's later\n", "closing quote"),
        ('mode = """observe #!\n\n[server]\n', "closing quote"),
        ("mode = observe #!", "quotes"),
        ('mode =\u00a0"observe" #!', "no-break space"),
        ('[agents.b]\nupstream = "openai." #!', 'Did you mean "openai"?'),
        ('upstream = "mistral" #!', "written twice"),
        ('[[labels]]\ntext = ["\\d"] #!', "single quotes"),
    ],
)
def test_a_mistake_is_found_on_its_line(text, said):
    text = AGENT + text
    line = text[: text.index("#!")].count("\n") + 1
    assert report(text).startswith(f"ecluse.toml:{line}: ") and said in report(text)


@pytest.mark.parametrize(
    "text",
    [
        'key_env = "A"\nupstream_key_env = "B"\n[server]\nlisten = "0.0.0.0:1"',
        'upstream_key_env = "MISTRAL_API_KEY"',
        'key_env = "my_key"',
        '[server]\nretention = "1s"',
        '[server]\nlisten = "127.0.0.1:0"\nadmin = "127.0.0.1:0"',
        '[server]\ndatabase = "postgresql://u@db:5432/x"',
        GUARD + 'max_calls = 1\nper = "agent"\nwindow = "30d"',
        GUARD + 'agents = ["nobody"]',
        '[data.a]\nurl = "https://a.example/{principal}?of={principal}"\ncache = "1m"\ntoken_env = "A"',
        "[redaction]\npolicies = ['arguments', 'mine:mask']\npatterns = ['a+']",
    ],
)
def test_its_sound_neighbour_loads(text):
    assert loads(AGENT + text).settings.agents


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "no agent"),
        ("a = " + "[" * 5000, "nests"),
        ("a" + ".a" * 99 + "=1", "nests"),
        ("a = " + "9" * 5000, "long"),
    ],
    ids=["empty", "arrays", "keys", "digits"],
)
def test_an_extreme_file_is_a_plain_mistake(text, said):
    assert said in report(text)


@pytest.mark.parametrize(
    "written",
    [
        "'args.a == \"é\" && nope'",
        r'"args.a == \"\u00e9\" && nope"',
        '"""\nargs.a == 1 \\\n   && nope"""',
        "'''\ntrue &&\n\tnope'''",
    ],
)
def test_the_caret_points_into_the_expression(written):
    _, line, caret, *_ = report(AGENT + GUARD + f"require = {written}\n").splitlines()
    assert line[caret.index("^") :].startswith("nope")


@pytest.mark.parametrize(
    ("secret", "text"),
    [
        ("hunter2", 'api_key = "hunter2"'),
        ("hunter2", "key_env = hunter2"),
        ("hunter2", 'key_env = "hunter2'),
        ("hunter2", 'key_env = "hunter2!"'),
        ("hunter2", 'headers = { Authorization = "Bearer hunter2" }'),
        ("hunter2", '[agents]\nb = { upstream = "https://u:hunter2@a.example" }'),
        ("hunter2", '[agents.b]\nupstream = "u:hunter2@a.example"'),
        ("hunter2", '[agents.b]\nupstream = "https://a.example/v1?k=hunter2"'),
        ("hunter2", '[server]\ndatabase = "postgresql://u:a/hunter2@db/x"'),
        ("hunter2", '[server]\ndatabase = "postgresql://u:a hunter2@db/x"'),
        ("hunter2", '[server]\ndatabase = "postgresql://db/x?password=hunter2"'),
        ("hunter2", '[approvals]\nnotfy = "https://hooks.example/services/hunter2"'),
        ("hunter2", GUARD + 'hook = "https://u:hunter2@a.example"'),
        ("Zk3p9QwLr7Ys2Vb8", 'upstream_key_env = "Zk3p9QwLr7Ys2Vb8Nx4Tm6HdZk3p9QwL"'),
        ("abcdefgh", "sk-proj-abcdefgh = 1"),
        ("abcdefgh", "mode = 1 # sk-proj-abcdefgh"),
        ("\x1b", '"\\u001b[2J" = 1'),
    ],
)
def test_a_pasted_secret_is_never_repeated(secret, text):
    assert secret not in report(AGENT + text)
