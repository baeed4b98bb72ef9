from caju_dsl.interpreter import hashing


def test_a_folder_is_hashed_through_its_links_but_not_its_caches(tmp_path):
    folder, elsewhere = tmp_path / "folder", tmp_path / "elsewhere"
    for each in (folder / "__pycache__", elsewhere):
        each.mkdir(parents=True)
    (folder / "link").symlink_to(elsewhere)
    (elsewhere / "loop").symlink_to(folder)
    (elsewhere / "code.py").write_text("1")
    first = hashing.of_path(folder)
    (folder / "__pycache__" / "code.pyc").write_text("1")
    assert hashing.of_path(folder) == first
    (elsewhere / "code.py").write_text("2")
    assert hashing.of_path(folder) != first
