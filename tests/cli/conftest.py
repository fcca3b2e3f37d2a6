import pytest

from trierec.cli import main


@pytest.fixture
def run(capsys):
    """Run a command in this process, and return its exit code, stdout and stderr."""

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main([str(each) for each in arguments])
        return exit.value.code, *capsys.readouterr()

    return run
