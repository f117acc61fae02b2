"""The review page's HTTP interface, on a real server."""

import io
import socket
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from urllib.parse import urlsplit

import pytest
from PIL import Image

import sos_ray
from benchmarks.reviewer import Reviewer, serving
from sos_ray.formats import coco
from tests.support.orchard import CLASSES, Orchard
from tests.support.tools import cli, load, make_run, tables_of


@pytest.fixture
def orchard(tmp_path):
    return Orchard(tmp_path)


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    """For the tests that store nothing."""
    orchard = Orchard(tmp_path_factory.mktemp("untouched"))
    with serving(orchard.run, "--out", orchard.truth) as server:
        yield orchard, server
    assert not (orchard.run / "verdicts").exists()


def wrong(image, mask):
    return {"image": image, "mask": mask, "ruling": "wrong"}


def test_thirty_actions_name_a_pool_from_no_annotations(orchard):
    out = orchard.folder / "merged.json"
    with serving(orchard.run, "--out", out) as server:
        list(islice(Reviewer(server, orchard.run, orchard.truth).actions(), 30))
        summary, figures = server.post("merge"), server.get("figures")
    assert sos_ray.score(out, orchard.truth)["f1"] > 97
    found = {each["name"]: each["found"] for each in figures["classes"]}
    assert found == {name: row["pseudo"] for name, row in summary["classes"].items()}
    assert sorted(found) == sorted(CLASSES) and figures["expected"]["precision"] > 80
    confirmed = [each for each in load(out)["annotations"] if each.get(coco.CONFIRMED)]
    assert len(confirmed) == sum(each["confirmed"] for each in figures["classes"]) > 20
    assert all(each["pseudo"] for each in confirmed)
    sos_ray.merge(orchard.run, again := orchard.folder / "again.json", find="classes")
    assert again.read_bytes() == out.read_bytes()


def test_two_servers_lose_no_verdict_when_they_are_killed(orchard):
    said = [
        (name, mask) for name, t in tables_of(orchard.run).items() for mask in t.ids.tolist()[:5]
    ]
    with (
        serving(orchard.run) as first,
        serving(orchard.run) as second,
        ThreadPoolExecutor(2) as tabs,
    ):

        def answer(server, masks):
            for each in masks:
                server.post("verdicts", verdicts=[wrong(*each)])
            server.process.kill()

        list(tabs.map(answer, (first, second), (said[::2], said[1::2])))
    with serving(orchard.run) as server:
        assert server.get("figures")["wrong"] == len(said)
        # A tab that still shows a rejected mask does not bring it back by finishing the image.
        stale = wrong(*said[0]) | {"ruling": "right"}
        server.post("verdicts", verdicts=[stale], finished={said[0][0]: True})
        assert {s["kind"] for s in server.get("picture", name=said[0][0])["shapes"]} == {"rejected"}


def test_classes_of_the_annotation_file_can_be_renamed_and_joined(orchard):
    mine, out = orchard.annotations(3), orchard.folder / "merged.json"
    written = mine.read_bytes()
    with serving(orchard.run, "--annotations", mine, "--find", "classes", "--out", out) as server:
        assert server.get("picture", name="005.png") == server.get("picture", name="005.png")
        assert server.get("figures")["expected"] == {
            "precision": 100,
            "recall": 100,
            "tested": True,
        }
        server.post("rename", old="apple", new="  Red   apple ")
        joining = server.post("rename", old="<plum>", new="PEAR, ripe")["action"]
        assert {k: v["pseudo"] for k, v in server.post("merge")["classes"].items()} == {
            "Red apple": 30,
            "pear, ripe": 60,
        }
        assert [(c["id"], c["name"]) for c in load(out)["categories"]] == [
            (1, "Red apple"),
            (2, "pear, ripe"),
        ]
        assert {each["category_id"] for each in load(out)["annotations"]} == {1, 2}
        server.post("undo", action=joining)
        assert len(server.post("merge")["classes"]) == 3
    assert mine.read_bytes() == written


def test_only_its_own_user_gets_in(untouched):
    _, server = untouched
    address = urlsplit(server.address)
    root, body = f"http://{address.netloc}", {"finished": {"000.png": True}}
    for path in ("", "api/overview", "image?name=000.png", "assets/review.js"):
        assert server.http.get(server.address + path).status_code == 200
        for start in (f"{root}/", f"{root}/é/", f"{server.address[:-2]}/"):
            assert server.http.get(start + path).status_code == 403
    for headers in (
        {"Host": f"pictures.example:{address.port}"},
        {"Origin": "http://pictures.example"},
        {"Origin": "null"},
        {"Origin": f"http://127.0.0.1:{address.port + 1}"},
    ):
        answer = server.http.post(f"{server.address}api/verdicts", json=body, headers=headers)
        assert answer.status_code == 403
    tunnel = {"Host": "localhost:9", "Origin": "http://localhost:9"}
    assert server.http.get(server.address, headers=tunnel).status_code == 200
    assert address.hostname == "127.0.0.1"


def test_it_serves_the_labeled_images_alone(untouched):
    orchard, server = untouched

    def image(**values):
        return server.http.get(f"{server.address}image", params=values)

    part = image(name="000.png", view="10,20,50,40", side=800)
    assert Image.open(io.BytesIO(part.content)).size == (50, 40)
    (orchard.pool / "new.png").write_bytes((orchard.pool / "000.png").read_bytes())
    for name in ("../truth.json", str(orchard.truth), "new.png", ""):
        assert image(name=name).status_code == 400
    for view in ("0,0,201,5", "-1,0,5,5", "0,0,0,0", "x"):
        assert image(name="000.png", view=view).status_code == 400
    assert server.http.get(f"{server.address}assets/..%2Fpage.py").status_code == 404
    (orchard.pool / "001.png").write_text("private")
    assert "has changed" in image(name="001.png").text


def test_a_bad_request_is_explained(untouched):
    orchard, server = untouched
    right = wrong("000.png", int(tables_of(orchard.run)["000.png"].ids[0])) | {"ruling": "right"}
    for what, body, cause in (
        ("verdicts", {}, "no verdict"),
        ("verdicts", {"verdicts": [right, wrong("000.png", 1)]}, "has no mask 1"),
        ("verdicts", {"verdicts": [wrong("gone.png", 1)]}, "not a labeled image"),
        ("verdicts", {"verdicts": [right | {"class_name": " "}]}, "1 to 100"),
        ("verdicts", {"verdicts": [right | {"class_name": "Pseudo object"}]}, "another name"),
        ("verdicts", {"verdicts": [right | {"ruling": "spared"}]}, "ruling"),
        ("rename", {"old": "fig", "new": "date"}, "no class fig"),
        ("undo", {"action": "../pool.json"}, "no action"),
        ("find", {"find": "all"}, "find"),
        ("merge", {}, "truth.json exists"),
    ):
        with pytest.raises(RuntimeError, match=f"400: .*{cause}"):
            server.post(what, **body)


def test_what_cannot_be_reviewed_is_named(orchard):
    plain = make_run(orchard.folder / "plain", orchard.pool, {})
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for words, cause in (
            ([orchard.run, "--port", taken.getsockname()[1]], "cannot be used"),
            ([orchard.run, "--port", 70000], "0 to 65535"),
            ([orchard.run, "--images", orchard.folder / "gone"], "add --images"),
            ([orchard.truth], "is a file"),
            ([plain], "no appearance vectors"),
        ):
            done = cli("review", *words)
            assert done.exit_code == 2 and cause in done.stderr
