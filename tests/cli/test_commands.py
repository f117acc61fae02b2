import json
import re

from tests.support.tools import box, cli, make_pool, make_run, python


def test_help_and_status_import_neither_torch_nor_ray(tmp_path):
    run = make_run(tmp_path / "run", make_pool(tmp_path / "pool", 1), {})
    for words in (["--help"], ["status", run], ["merge", run, "--out", tmp_path / "a.json"]):
        imports = python("-X", "importtime", "-m", "sos_ray", *words).stderr
        assert "typer" in imports and not re.search(r"\| +(torch|ray)$", imports, re.M)


def test_exit_codes_and_json(tmp_path):
    folder = make_pool(tmp_path / "pool", ["a.png"])
    (folder / "b.heic").touch()
    run = make_run(tmp_path / "run", folder, {"a.png": [box(1, 1, 5, 5)]})
    done = cli("status", run, "--json")
    assert done.exit_code == 0
    assert json.loads(done.stdout).items() >= {"images": 2, "labeled": 1, "failed": 1}.items()
    done = cli("merge", run, "--out", tmp_path / "a.json", "--json")
    assert (
        done.exit_code == 3 and json.loads(done.stdout)["pseudo"] == 1 and "b.heic" in done.stderr
    )
    done = cli("label", folder, "--out", run, "--set", "sed=1")
    assert (done.exit_code, done.stdout) == (2, "") and "did you mean seed" in done.stderr
