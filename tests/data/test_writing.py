import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook

from trierec.data.catalogues import read_catalogue
from trierec.data.io.tables import read_table
from trierec.data.io.writing import check_writable, write_table
from trierec.errors import TrieRecError

ITEMS = pd.DataFrame(
    {
        "item_id": ["007", "NA", "-x"],
        "title": ["=1+1", 'Café, "large"\nmug', "@home"],
        "price": [2.5, -1.25, 3.0],
        "tags": [["a, b", "é"], [], ["c"]],
        "code": [[1, 2], [3, 4], [5, 6]],
    }
)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "jsonl", "json", "xlsx"])
def test_a_table_survives_each_format(tmp_path, suffix):
    path = tmp_path / "new" / f"items.{suffix}"
    write_table(ITEMS, path)
    assert read_catalogue(path).to_dict("list") == ITEMS.to_dict("list")


def test_text_never_becomes_a_formula(tmp_path):
    write_table(ITEMS, tmp_path / "items.csv")
    write_table(ITEMS, tmp_path / "items.xlsx")
    assert "007,'=1+1," in (tmp_path / "items.csv").read_text(encoding="utf-8")
    assert CalamineWorkbook.from_path(tmp_path / "items.xlsx").get_sheet_by_index(0).to_python()[1][1] == "=1+1"


def test_long_ids_keep_their_digits_in_a_sheet(tmp_path):
    write_table(pd.DataFrame({"item_id": [2**60 + 1]}), tmp_path / "items.xlsx")
    assert read_table(tmp_path / "items.xlsx")["item_id"].tolist() == [str(2**60 + 1)]


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_disk(frame, path, **options):
        path.write("half")
        raise OSError(28, "No space left on device")

    path = tmp_path / "items.csv"
    path.write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", fill_disk)
    with pytest.raises(TrieRecError, match="No space left"):
        write_table(ITEMS, path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize(
    ("name", "cause"), [("items.doc", "End it with"), ("folder.csv", "is a folder"), ("file/a.csv", "not a folder")]
)
def test_an_unwritable_path_is_refused_in_advance(tmp_path, name, cause):
    (tmp_path / "folder.csv").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(TrieRecError, match=cause):
        check_writable(tmp_path / name)


TEXT = st.text("a0é ,;|\t\n\"'=+-@\\", min_size=1, max_size=8).filter(lambda text: text == text.strip())


@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=4), st.sampled_from(["csv", "tsv", "jsonl"]))
def test_any_text_reads_back(tmp_path_factory, rows, suffix):
    path = tmp_path_factory.getbasetemp() / f"text.{suffix}"
    write_table(pd.DataFrame(rows, columns=["item_id", "title"]), path)
    assert list(read_table(path).itertuples(index=False, name=None)) == rows


def test_a_failed_write_of_a_sheet(tmp_path, monkeypatch):
    def fill_disk(book):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("xlsxwriter.Workbook._store_workbook", fill_disk)
    with pytest.raises(TrieRecError, match="No space left"):
        write_table(ITEMS, tmp_path / "items.xlsx")
    assert not list(tmp_path.iterdir())


def test_a_target_of_the_wrong_type():
    with pytest.raises(TrieRecError, match="not NoneType"):
        write_table(ITEMS, None)
