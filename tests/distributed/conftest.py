import pytest


@pytest.fixture(scope="package", autouse=True)
def home(tmp_path_factory):
    """Where servers keep their tokens."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("HOME", "USERPROFILE"):
            patch.setenv(name, str(tmp_path_factory.getbasetemp()))
        yield tmp_path_factory.getbasetemp()
