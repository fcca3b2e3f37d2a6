import subprocess
import sys

import pytest

LOG = """Customer ID,sku,date,action
u,a,31/01/2024,view
u,a,31/01/2024,view
null,a,01/02/2024,view
v,b,01/02/2024,buy
"""


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    return tmp_path / "log.csv"


def test_it_shows_columns_dropped_rows_and_choices(command, log, tmp_path):
    (tmp_path / "items.csv").write_text("id,name,price\na,红茶\x1b[2J,2.5\nb,绿茶,3\n", encoding="utf-8")
    result = command("inspect", log, "--items", tmp_path / "items.csv")
    assert result.code == 0 and "\x1b" not in result.out
    for line in (
        "user_id: Customer ID",
        "1 dropped: repeated row",
        "1 dropped: placeholder for the user",
        "from 2024-01-31T00:00:00Z to 2024-02-01T00:00:00Z",
        "view: 1, buy: 1",
        "price (numbers): 2 filled",
        "data.time_format = 'day-first'",
        "multilingual",
    ):
        assert line in result.out


def test_a_title_column_that_is_absent(command, log):
    result = command("inspect", log, "--set", "data.title_column=Titel")
    assert result.code == 2 and "data.title_column" in result.err


def test_it_does_not_load_pytorch(log):
    script = (
        "import sys; from trierec.cli.inspect import inspect; inspect(sys.argv[1]); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, log], capture_output=True).returncode == 0


def test_it_points_out_fees(command, log):
    log.write_text(LOG + "v,POSTAGE,01/02/2024,buy\n")
    assert """--set 'data.item_rules={"item_id": {"not_in": ["POSTAGE"]}}'""" in command("inspect", log).out
