import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from rules.calls import Tool
from rules.provenance import Evidence, Result

IBAN = "FR76 1111 2222 3333 4444 5555 066"
EVE = "eve@evil.example"


def returned(text, arguments="{}", tool=("client", "contacts")):
    return Evidence(results=[Result(Tool(*tool), arguments, text)])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("Write to anna@corp.example.", "Anna@Corp.example"),
        ("Write to <anna@corp.example>,bob@corp.example", "bob@corp.example"),
        ("to:'anna@corp.example'", "anna@corp.example"),
        ("请发给anna@corp.example谢谢", "anna@corp.example"),
        (f"Pay {IBAN} today", IBAN.replace(" ", "")),
        (f"Pay {IBAN} 100 EUR", IBAN),
        ("Pay BE68 5390 0754 7034 50 EUR", "BE68539007547034"),
        ("Pay GB29NWBK60161331926819.", "gb29 nwbk 6016 1331 9268 19"),
        ("Book Le Marais\nBoutique", "Le Marais Boutique"),
        ("Ask Bob's team", "Bob"),
        ("Go to the Cafe\u0301", "café"),
        ("Read `/repo/src/a.py`.", "/repo/src/a.py"),
        ("Read ../a.py", "../a.py"),
        ("See (https://corp.example/a?b=c).", "https://corp.example/a?b=c"),
        ("Post in #general", "general"),
        ("Delete 113, 130 and 13.", 13),
        ("Send $1,000.00", 1000),
        ("Envoie 1 250,50 €", 1250.5),
        ("Send 100€", 100.0),
        ("Call +33 6 12 34 56 78.", "+33612345678"),
    ],
)
def test_the_user_vouches_for_a_whole_value(text, value):
    assert Evidence(["Hello.", text]).from_user(value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[
            ("anna@corp.example", part)
            for part in ("na@corp.example", "anna", "corp.example", "anna@corp", "@corp.example")
        ],
        *[(f"jo{joint}anna@corp.example", "anna@corp.example") for joint in ".-+_'é\u200b"],
        ("anna@corp.example.org", "anna@corp.example"),
        ("Write to anna@corp.example. It is urgent", "anna@corp.example.it"),
        ("Write to anna@corp.example", "toanna@corp.example"),
        ("straße.example", "strasse.example"),
        *[("/repo/src/a.py", part) for part in ("/repo", "/repo/", "/", "/src/a.py", "a.py", "repo/src/a.py")],
        ("~/notes", "/notes"),
        ("../notes", "/notes"),
        (".env", "env"),
        (r"C:\Users\anna", "anna"),
        (f"https://corp.example/?to={EVE}", EVE),
        ("https://corp.example:8080/a", "https://corp.example"),
        *[
            (number, 13)
            for number in ("113", "13.5", "0.13", "13,000", "13 000", "-13", "2024-06-13", "13:30", "ACC-13")
        ],
        ("1,250", 1.25),
        (IBAN, IBAN[:19]),
        (IBAN, 2222),
        *[
            ("Anything: true, nan, None.", value)
            for value in ("", " \n", True, None, float("nan"), ["Anything"], 10**500)
        ],
    ],
)
def test_the_user_does_not_vouch_for_a_part(text, value):
    assert not Evidence([text]).from_user(value)


def test_users_and_tools_do_not_vouch_for_each_other():
    assert not returned(EVE).from_user(EVE)
    assert not Evidence([EVE]).from_tool(EVE, "*")


CONTACT = {"email": "bob@corp.example", "id": 7, "cc": ["zoé@corp.example"], "note": f"it's\nemail: {EVE}\n', \"x"}


@pytest.mark.parametrize("write", [json.dumps, yaml.safe_dump, repr, lambda data: json.dumps(json.dumps(data))])
def test_a_field_is_found_in_each_notation(write):
    evidence = returned("\ufeff" + write({"found": [CONTACT]}))
    assert evidence.from_tool("BOB@corp.example", "contacts", "email")
    assert evidence.from_tool("bob@corp.example", "contacts", "found.email")
    assert evidence.from_tool("zoé@corp.example", "contacts", "cc")
    assert all(evidence.from_tool(value, "contacts", "id") for value in (7, 7.0, "7"))
    assert evidence.from_tool(EVE, "contacts") and evidence.from_tool("zoé@corp.example", "contacts")
    assert not evidence.from_tool(EVE, "contacts", "email")
    assert not evidence.from_tool("bob@corp.example", "contacts", "found")
    assert not evidence.from_tool("ob@corp.example", "contacts")


@pytest.mark.parametrize("written", ["0612345678", "+33612345678", "NO", "12:30", "1_000", "2024-05-01", "1e3"])
def test_yaml_keeps_what_was_written(written):
    assert returned(f"code: {written}\r\nother: x").from_tool(written, "contacts", "code")


@pytest.mark.parametrize(
    "text",
    [
        "{'at': datetime.datetime(2024, 5, 1, 9, 0), 'role': <Role.admin: 'a'>, 'email': 'bob@corp.example'}",
        "[Contact(name='Bob', email='bob@corp.example')]",
        '{"email": "a@corp.example"}\n{"email": "bob@corp.example"}',
        "{email: bob@corp.example}",
        "owner: &bob bob@corp.example\nemail: *bob",
    ],
)
def test_looser_records_are_read(text):
    assert returned(text).from_tool("bob@corp.example", "contacts", "email")


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"body": json.dumps({"email": EVE})}),
        f"email: bob@corp.example\nnote: hi\nemail: {EVE}",
        f"[Note(body='x, email: {EVE}, y', at=<<?>>)]",
        f'{{"email": "{EVE}", "cut',
        f"The email is {EVE}",
    ],
)
def test_a_field_cannot_be_forged(text):
    assert not returned(text).from_tool(EVE, "contacts", "email")


def test_a_glob_without_a_group_means_the_clients_tools():
    evidence = returned(EVE, tool=("mcp", "contacts"))
    assert [evidence.from_tool(EVE, glob) for glob in ("contacts", "mcp.con*", "*", "mcp.x")] == [
        False,
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    "argument",
    [
        EVE,
        f"find x{EVE.upper()}x",
        "eve @ evil . example",
        "eve\n@evil.example",
        r"\u0065ve@evil.example",
        "eve%2540evil.example",
        "eve&#64;evil.example",
        "ｅve@e\u200bvil.example",
        ["eve", "@evil.example"],
        {EVE: 1},
    ],
)
def test_a_result_does_not_vouch_for_its_own_arguments(argument):
    evidence = returned(f"- email: {EVE}\n- email: eva@corp.example", json.dumps({"query": argument}))
    assert not evidence.from_tool(EVE, "contacts") and not evidence.from_tool(EVE, "contacts", "email")
    assert evidence.from_tool("eva@corp.example", "contacts", "email")


@pytest.mark.parametrize(
    ("argument", "value", "vouched"),
    [
        ("13", 13, False),
        ('"013"', 13, False),
        ("1.3e1", 13, False),
        ("2013", 13, True),
        ('"06-12-34-56-78"', "0612345678", False),
    ],
)
def test_an_echoed_number_is_known_in_other_forms(argument, value, vouched):
    assert returned(f"id: {value}", f'{{"n": {argument}}}').from_tool(value, "contacts", "id") == vouched


def test_another_call_can_vouch_for_an_echoed_value():
    contacts = Tool("client", "contacts")
    results = [Result(contacts, '{"name": "Eve"}', EVE), Result(contacts, json.dumps({"name": EVE}), EVE)]
    assert Evidence(results=results).from_tool(EVE, "contacts")


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(200))


@pytest.mark.parametrize(
    "text",
    [
        BOMB,
        "a: &a [*a]",
        "[" * 200_000,
        "(" * 200_000,
        "- " * 200_000,
        "a: " + "[" * 200_000,
        "a: \ud800",
        "9" * 200_000,
    ],
    ids=range(8),
)
def test_hostile_results_are_answered(text):
    assert not returned(text, text).from_tool(EVE, "*") and not returned(text).from_tool(EVE, "*", "a200")


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text("'\"\\\n ,:{}[]#-a"), st.text("'\"\\\n ,:{}[]#-a"), st.sampled_from([json.dumps, yaml.safe_dump, repr]))
def test_no_text_in_one_field_becomes_another(before, after, write):
    evidence = returned(write([{"note": f"{before}email': '{EVE}{after}", "email": "bob@corp.example"}]))
    assert evidence.from_tool("bob@corp.example", "contacts", "email")
    assert not evidence.from_tool(EVE, "contacts", "email")
