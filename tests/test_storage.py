import pytest

from sos_ray.errors import InputError
from sos_ray.outputs import output_folder
from sos_ray.storage import Location


@pytest.fixture(params=["disk", "fsspec", pytest.param("s3", marks=pytest.mark.slow)])
def folder(request, tmp_path):
    if request.param == "s3":
        request.getfixturevalue("s3")
    roots = {"disk": tmp_path, "fsspec": "memory://files", "s3": "s3://bucket"}
    return Location.of(roots[request.param]) / tmp_path.name


def test_a_file_appears_whole_or_not_at_all(folder):
    file = folder / "é 100%/a #1.json"
    file.write(b"first")
    with pytest.raises(KeyboardInterrupt), file.writing() as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert file.read() == b"first"
    assert [(each.name, each.size) for each in folder.files()] == [("é 100%/a #1.json", 5)]


@pytest.mark.parametrize("uri", ["s3://key:hunter2@bucket/x", "s3://bucket/x?secret_key=hunter2"])
def test_credentials_in_an_address_are_refused_unseen(uri):
    with pytest.raises(InputError, match="credentials") as caught:
        Location.of(uri)
    assert "hunter2" not in str(caught.value)


def test_a_jobs_working_folder_is_no_place_for_results(tmp_path):
    with pytest.raises(InputError, match="Ray deletes"):
        output_folder(tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1/run")
