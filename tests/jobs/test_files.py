import os
import stat

import pytest
from jobs.snapshots import refused

from selfknow.jobs.files import replacing, write_whole
from selfknow.jobs.folders import new_checkpoint


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_file_is_replaced_through_a_link_and_keeps_its_permissions(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link"
    file.write_text("old")
    file.chmod(0o640)
    link.symlink_to(file)
    write_whole(link, [b"new"])
    assert (link.is_symlink(), file.read_text(), mode(file)) == (True, "new", 0o640)


def test_a_folder_is_replaced_whole_and_keeps_its_permissions(tmp_path):
    out = tmp_path / "out"
    for name in ("first", "second"):
        with new_checkpoint(out, "train") as folder:
            (folder / name).touch()
            (folder / "private").write_text(name)
        if name == "first":
            out.chmod(0o750)
            (out / "private").chmod(0o600)
    assert sorted(os.listdir(out)) == ["private", "second", "selfknow_files.json"]
    assert (mode(out), mode(out / "private")) == (0o750, 0o600)


@pytest.mark.parametrize("make", [lambda path: path.write_text("x"), lambda path: path.mkdir()])
def test_a_failure_leaves_what_was_there(make, tmp_path):
    make(tmp_path / "out")
    with refused(tmp_path, "Cannot write.*out: full"), replacing(tmp_path / "out") as staged:
        make(staged)
        raise OSError("full")


def test_names_that_look_like_staged_files_are_the_users(tmp_path):
    names = [".out.old", ".out.new", ".out.lock", "out.draft"]
    for name in names:
        (tmp_path / name).write_text("mine")
    for _ in range(2):
        with new_checkpoint(tmp_path / "out", "train") as folder:
            (folder / "file").touch()
    assert sorted(os.listdir(tmp_path)) == sorted([*names, "out"])
    assert {(tmp_path / name).read_text() for name in names} == {"mine"}
