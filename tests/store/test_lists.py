import pytest

import ntukit

from helpers import name

A, B = name(2, 1), name(1, 2)


def select(store, config, path, data):
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return ntukit.ClipSampler(store, config, path).videos


@pytest.mark.parametrize(
    "data",
    [
        f"{A} 26\n{B} 14\n{A} 26\n",
        f"\ufeff{A} 26\r\n{B} 14\r\n\ufeff{A} 26",
        f"\n{A}\t26\n\n  {B}   14  \n# a comment\n{A}\xa026\n\n",
        f"{A}.npz 26\n{B}.skeleton\n{A.lower()}\n",
        f"{A}\r{B}\r{A}\r",
        f'"{A}",26\n{B};14;\n,\n{A},26.0\n',
        f"data/{A}.npz 26\nC:\\ntu\\{B} 14\n{A}/\n",
        f"{A} 26\n{B} 14\n{A} 26\n".encode("utf-16"),
    ],
    ids=["clean", "Windows", "spaces", "extensions", "names", "CSV", "paths", "UTF-16"],
)
def test_a_list_selects_in_order_with_repeats(store, config, tmp_path, data):
    assert select(store, config, tmp_path / "a.list", data) == [A, B, A]


def test_every_bad_line_is_reported_with_its_number(store, config, tmp_path):
    lines = [
        f"{A} 26",
        "",
        f"{name(9)} 10",
        f"{B} 15",
        "hello",
        f"{A} {B}",
        f"{A},{B}",
        f"{A} 26 1",
    ]
    with pytest.raises(ValueError, match=r"a\.list has 6 bad lines") as caught:
        select(store, config, tmp_path / "a.list", "\n".join(lines))
    assert f"line 3: the store has no video {name(9)}" in str(caught.value)
    assert f"line 4: {B} has 15 frames here and 14 in the store" in str(caught.value)
    assert "line 5: 'hello' is not" in str(caught.value)


def test_an_empty_list_is_refused(store, config, tmp_path):
    with pytest.raises(ValueError, match="lists no video"):
        select(store, config, tmp_path / "a.list", "\n")
