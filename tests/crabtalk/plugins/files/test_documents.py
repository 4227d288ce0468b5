import base64
import json
from datetime import date

import openpyxl
import pptx
import pytest

from crabtalk.plugins.files.change import Edit, Write, change
from crabtalk.plugins.files.read import Read, read
from crabtalk.sdk import ToolError
from tests.crabtalk.media.test_attachments import picture


@pytest.fixture
def notebook(turn):
    picture(turn.cwd / "plot.png")
    plot = base64.b64encode((turn.cwd / "plot.png").read_bytes()).decode()
    outputs = [
        {"output_type": "stream", "name": "stdout", "text": ["1%\r100%\n"]},
        {"output_type": "display_data", "metadata": {}, "data": {"image/png": plot}},
        {"output_type": "error", "ename": "E", "evalue": "", "traceback": ["\x1b[31mOops\x1b[0m"]},
    ]
    code = {"cell_type": "code", "execution_count": 1, "metadata": {}, "outputs": outputs}
    cells = [
        {"cell_type": "markdown", "metadata": {}, "source": ["# Marées"]},
        code | {"source": ['x = load("a")\n', "plot(x)"]},
    ]
    document = {"cells": cells, "metadata": {"title": "old"}, "nbformat": 4, "nbformat_minor": 4}
    (turn.cwd / "n.ipynb").write_text(json.dumps(document, indent=1, ensure_ascii=False) + "\n")
    return turn.cwd / "n.ipynb"


async def test_a_notebook_comes_as_cells_and_pictures(turn, notebook):
    for _ in range(2):
        shown = await read(Read("n.ipynb"), turn)
        before, _, after = shown.text.partition("[Picture: ")
        assert before == (
            '[Cell 1, markdown]\n# Marées\n\n[Cell 2, code]\nx = load("a")\nplot(x)\n'
            "[Output]\n100%\n"
        )
        assert after.endswith("]\n[Output]\nOops")
        assert [media.media_type for media in shown.media] == ["image/png"]
    notebook.write_text('{"nbformat": 4,\n<<<<<<< HEAD\n')
    assert "<<<<<<< HEAD" in await read(Read("n.ipynb"), turn)


async def test_an_edit_finds_a_cells_text_and_keeps_the_notebook_whole(turn, notebook):
    before = notebook.read_text()
    await change(Edit("n.ipynb", 'load("a")\nplot(x)', 'load("b")\nplot(x)'), turn)
    await change(Edit("n.ipynb", '"title": "old"', '"title": "new"'), turn)
    assert notebook.read_text() == before.replace('\\"a\\"', '\\"b\\"').replace('"old"', '"new"')
    await change(Edit("n.ipynb", "plot(x)", 'plot(x)\nsave("p")'), turn)
    assert json.loads(notebook.read_text())["cells"][1]["source"][1:] == ["plot(x)\n", 'save("p")']
    for wrong in (Edit("n.ipynb", '"title":', "title:"), Write("n.ipynb", "x = 1")):
        with pytest.raises(ToolError, match="Nothing was"):
            await change(wrong, turn)


async def test_a_spreadsheet_comes_as_rows_with_their_formulas(turn):
    book = openpyxl.Workbook()
    book.active.append(["Name", "Day", "Sum"])
    book.active.append(["Müller, A", date(2026, 3, 1), 0.1 + 0.2])
    book.active["C5"] = "=SUM(C2:C4)"
    book.create_sheet("Old").append(["007"])
    book["Old"].sheet_state = "hidden"
    book.save(turn.cwd / "a.xlsx")
    assert (await read(Read("a.xlsx"), turn)).split("\n") == [
        "[Sheet Sheet. Each row starts with its number.]",
        "1,Name,Day,Sum",
        '2,"Müller, A",2026-03-01,0.3',
        "5,,,=SUM(C2:C4)",
        "",
        "[Sheet Old, hidden. Each row starts with its number.]",
        "1,007",
    ]


async def test_slides_come_with_their_tables_and_notes(turn):
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text = "Tides"
    table = slide.shapes.add_table(1, 2, 0, 0, 100, 100).table
    table.cell(0, 0).text, table.cell(0, 1).text = "High", "6:00"
    slide.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "In a group"
    slide.notes_slide.notes_text_frame.text = "Smile."
    deck.save(turn.cwd / "a.pptx")
    wanted = "[Slide 1]\nTides\nHigh | 6:00\nIn a group\nNotes: Smile."
    assert await read(Read("a.pptx"), turn) == wanted
