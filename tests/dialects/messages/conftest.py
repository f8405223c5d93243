import pytest

from tests.dialects.messages.wire import Talk

FORMS = {"json": False, "stream": True}


@pytest.fixture(params=[f"{provider} to {client}" for provider in FORMS for client in FORMS])
def talk(request):
    provider, client = request.param.split(" to ")
    return Talk(client_streams=FORMS[client], provider_streams=FORMS[provider])
