"""Which declared tools are written down again."""

import pytest

from proxy.turn import seen_tools
from tests.dialects.chat.wire import exchange


def request(name="get_time", description="Gives the time.", schema=None, **fields):
    function = {"name": name, "description": description, "parameters": schema or {}}
    return exchange(tools=[{"type": "function", "function": function}], **fields).request


@pytest.mark.parametrize(
    ("agent", "change", "written"),
    [
        ("bank", {}, 0),
        ("mail", {}, 1),
        ("bank", {"name": "get_date"}, 1),
        ("bank", {"description": "Gives the date."}, 1),
        ("bank", {"schema": {"type": "object"}}, 1),
        ("bank", {"web_search_options": {}}, 1),
    ],
)
def test_any_difference_from_the_agents_last_request_is_written(agent, change, written):
    seen = seen_tools.SeenTools()
    seen.news("bank", request())

    rows, _ = seen.news(agent, request(**change))

    assert len(rows) == written


def test_a_tool_is_written_again_in_time_whatever_changes_beside_it(monkeypatch):
    seen = seen_tools.SeenTools()

    def written_at(share, **change):
        monkeypatch.setattr(seen_tools.time, "time", lambda: share * seen_tools.REWRITE_AFTER_SECONDS)
        return len(seen.news("bank", request(**change))[0])

    assert written_at(0) == 1
    assert [written_at(share, web_search_options={}) for share in (0.9, 0.95, 1.1, 1.2, 2.0)] == [1, 0, 1, 0, 1]
