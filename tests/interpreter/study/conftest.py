import pytest
from records import copy_of, finished_study
from studies import write_study


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """A finished study that no test changes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        return finished_study(tmp_path_factory.mktemp("original"))


@pytest.fixture
def finished(original, tmp_path):
    return copy_of(original, tmp_path / "copy")


@pytest.fixture
def protocol(tmp_path):
    return write_study(tmp_path / "study")
