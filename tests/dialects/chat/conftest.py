import pytest


@pytest.fixture(params=[None, 1], ids=["at once", "byte by byte"])
def size(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["client whole", "client streams"])
def stream(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["provider whole", "provider streams"])
def upstream(request):
    return request.param
