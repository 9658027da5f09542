import pytest
from hypothesis import given
from hypothesis import strategies as st

from robot_cl.core import InputError
from robot_cl_sim import TaskCatalog

CLEAN = """\
instruction: put the café's cube in the tray
objects:
  cube:
    shape: cube
    size: 0.025
    color: red
    x: [0.17, 0.25]
    y: -0.05
  tray: {shape: tray, size: 0.09, color: [0, 0.5, 1], x: 0.18, y: 0.14}
goal:
  - inside: [cube, tray]
"""


def load(folder, content):
    path = folder / "mine.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return TaskCatalog(folder).load("mine")


def test_a_file_says_what_it_seems_to(tmp_path):
    task = load(tmp_path, CLEAN)
    cube, tray = task.objects
    assert (task.name, task.instruction) == ("mine", "put the café's cube in the tray")
    assert (cube.x, cube.y, cube.height) == ((0.17, 0.25), (-0.05, -0.05), 0.025)
    assert (tray.color, tray.movable) == ((0, 0.5, 1), False)
    assert [(goal.name, goal.objects) for goal in task.goal] == [("inside", ("cube", "tray"))]


def test_a_real_world_task_needs_only_an_instruction(tmp_path):
    task = load(tmp_path, "instruction: no")
    assert (task.instruction, task.simulated) == ("no", False)


def test_at_least_eight_tasks_ship_with_placing_stacking_and_pushing():
    catalog = TaskCatalog()
    tasks = [catalog.load(name) for name in catalog.names()]
    assert len({task.instruction for task in tasks}) == len(tasks) >= 8
    assert {"put", "stack", "push"} <= {task.instruction.split()[0] for task in tasks}


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "# Café\n".encode("cp1252") + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", " \t\n"),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace("  ", "\u00a0\u00a0"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("-0.05", "\u22120.05"),
        CLEAN.replace("0.025", "25e-3"),
        CLEAN.replace("0.025", '"0.025"'),
        CLEAN.replace("  - inside", "  inside"),
        f"# Mine\n---\n{CLEAN}...\n",
    ],
)
def test_files_as_people_save_them_read_as_the_clean_one(tmp_path, saved):
    assert load(tmp_path, saved) == load(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("instruction", "instructoin", 1, "Did you mean: instruction"),
        ("put the", "step 1: put the", 1, "quote text"),
        ("shape: cube", "shape: cub", 4, "Did you mean: cube"),
        ("    shape", "\tshape", 4, "tabs"),
        ("0.025", "25", 5, "in metres"),
        ("0.025", "0,025", 5, "point for decimals"),
        ("0.025", ".nan", 5, "plain number"),
        ("color: red", "color: #ff0000", 6, "missing"),
        ("    color: red\n", "", 3, "cube also needs: color"),
        ("[0.17, 0.25]", "[0.25, 0.17]", 7, "backwards"),
        ("[0.17, 0.25]", "[0,17, 0,25]", 7, "point for decimals"),
        ("[0.17, 0.25]", "[0.17, 0.25", 8, "starts on line 7"),
        ("y: -0.05", "x: 0.2", 8, "also given on line 7"),
        ("x: 0.18, y: 0.14", "x: 0.2, y: 0", 2, "no start in which cube and tray"),
        ("inside", "insde", 11, "Did you mean: inside"),
        ("[cube, tray]", "[cube, trey]", 11, "Did you mean: tray"),
        ("[cube, tray]", "[tray, cube]", 11, r"takes \[cube or .*, zone or .*tray"),
        ("  - inside: [cube, tray]", "  []", 10, "needs a goal"),
        ("goal:", "scene: mine\ngoal:", 10, "leads back to itself"),
        ("goal:", "scene: red_to_yelow\ngoal:", 10, "Did you mean: red_to_yellow"),
        ("0.025", "[" * 50, 5, "nested deeper"),
        ("0.025", "[" * 5000, 5, "(nested deeper|nesting depth)"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file_names_the_line_and_the_cause(tmp_path, old, new, line, cause):
    with pytest.raises(InputError, match=rf"mine\.yaml, line {line}: .*{cause}"):
        load(tmp_path, CLEAN.replace(old, new))


@pytest.mark.parametrize(("word", "encoding"), [("café", "cp1252"), ("кафе", "cp1251")])
def test_a_value_in_a_legacy_code_page_is_refused_and_not_guessed(tmp_path, word, encoding):
    with pytest.raises(InputError, match=r"line 1: .*Save it as UTF-8"):
        load(tmp_path, CLEAN.replace("café", word).encode(encoding))


def test_an_oversized_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="limit of 256 KiB"):
        load(tmp_path, CLEAN + "#" * 300_000)


def test_a_python_tag_runs_nothing(tmp_path):
    with pytest.raises(InputError, match="line 1"):
        load(tmp_path, f"instruction: !!python/object/apply:os.mkdir ['{tmp_path}/made']")
    assert not (tmp_path / "made").exists()


@given(
    start=st.integers(0, len(CLEAN)),
    length=st.integers(0, 12),
    junk=st.binary(max_size=6)
    | st.text("\n\t -:,[]{}&*!|>'\"#%@?0.ax", max_size=6).map(str.encode),
)
def test_any_edit_gives_a_task_or_an_error_that_names_the_file(
    tmp_path_factory, start, length, junk
):
    clean = CLEAN.encode()
    try:
        task = load(tmp_path_factory.mktemp("edit"), clean[:start] + junk + clean[start + length :])
    except InputError as error:
        assert "mine.yaml" in str(error)
    else:
        assert task.instruction and all(thing.size > 0 for thing in task.objects)
