"""The review page's server in a process of its own, and a simulated user who knows the truth."""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests

from sos_ray import masks
from sos_ray.curation.cleanup import cleaned
from sos_ray.formats import coco
from sos_ray.store.run import Run

_MOST_STRAYS = 3


@dataclass
class Served:
    address: str
    process: subprocess.Popen

    def __post_init__(self) -> None:
        self.http = requests.Session()
        self.http.trust_env = False  # a proxy must not see the token

    def get(self, what: str, **values: Any) -> Any:
        return self._answer(self.http.get(f"{self.address}api/{what}", params=values))

    def post(self, what: str, **body: Any) -> Any:
        return self._answer(self.http.post(f"{self.address}api/{what}", json=body))

    def _answer(self, response: requests.Response) -> Any:
        if not response.ok:
            raise RuntimeError(f"{response.status_code}: {response.text}")
        return response.json()


@contextmanager
def serving(*words: object) -> Iterator[Served]:
    """`sos-ray review WORDS`."""
    command = [sys.executable, "-m", "sos_ray", "review", *map(str, words)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            said = ""
            while not (address := re.search(r"http://\S+", said)):
                if not (line := process.stderr.readline()):
                    raise RuntimeError(said)
                said += line
            yield Served(address[0], process)
        finally:
            process.terminate()
            print(process.communicate()[1], end="", file=sys.stderr)


class Reviewer:
    """A mask is right if it overlaps a true object at an IoU of 0.5, and then has its class."""

    def __init__(self, server: Any, run: Path, truth: Path) -> None:
        store, self.server, self.truth = Run(run), server, coco.read(truth)
        self.tables = {each.image: each for each in store.shards.masks(store.progress().labeled)}
        self.ids = {name: image_id for image_id, name in self.truth.names.items()}
        self.titles = {each["id"]: each["name"] for each in self.truth.categories}

    def class_of(self, shown: dict[str, Any]) -> str | None:
        found = self.tables[shown["name"]]
        rle = cleaned(found.rle(found.ids.tolist().index(shown["shapes"][0]["id"])))
        objects = [each for each in self.truth.by_image[self.ids[found.image]] if not each.crowd]
        overlaps = masks.iou([rle], [each.rle(found.size) for each in objects])[0]
        is_right = overlaps.max(initial=0) >= 0.5
        return self.titles[objects[overlaps.argmax()].category_id] if is_right else None

    def actions(self) -> Iterator[None]:
        """Yields after each. It goes once through the groups, and then answers questions.

        To drop a stray is an action, and so is to skip a group that is too mixed.
        """
        for group in self.server.get("groups"):
            classes = [*map(self.class_of, group["members"])]
            name, count = Counter(classes).most_common(1)[0]
            if (strays := len(classes) - count) <= min(_MOST_STRAYS, count - 1):
                yield from [None] * strays
                pairs = zip(group["members"], classes, strict=True)
                self._say(
                    [_verdict(shown, name, own == name) for shown, own in pairs if name or not own]
                )
            yield
        while questions := self.server.get("questions"):
            self._say([_verdict(questions[0], self.class_of(questions[0]))])
            yield

    def _say(self, verdicts: list[dict[str, Any]]) -> None:
        self.server.post("verdicts", verdicts=verdicts)
        self.server.get("figures")  # as the page does


def _verdict(shown: dict[str, Any], name: str | None, belongs: bool = True) -> dict[str, Any]:
    ruling = "stray" if not belongs else "right" if name else "wrong"
    mask = {"image": shown["name"], "mask": shown["shapes"][0]["id"]}
    return mask | {"ruling": ruling, "class_name": name}
