import providers_for_tests
import pytest


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        providers_for_tests.install(tmp_path_factory.mktemp("site"), patch)
        yield


@pytest.fixture
def events():
    providers_for_tests.events.clear()
    return providers_for_tests.events
