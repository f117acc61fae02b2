"""All that the review page can ask for and do. Its methods may be called from several threads."""

import threading
from collections import defaultdict
from dataclasses import replace
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import structs

from sos_ray.config import MergeSettings
from sos_ray.curation import asking, choice
from sos_ray.errors import InputError
from sos_ray.formats import coco
from sos_ray.formats.classes import name_key
from sos_ray.stages import Summary
from sos_ray.stages.merge import merge
from sos_ray.stages.pairing import Pairing, add_ranker, matched, with_verdicts
from sos_ray.stages.review.knowledge import Knowledge, class_names, settled
from sos_ray.storage import Location, Place
from sos_ray.store.run import Run
from sos_ray.store.shelf import Shelf
from sos_ray.store.verdicts import Decisions, Sheet, Verdict, decided

_LONGEST_NAME = 100
_QUESTIONS_SHOWN = 2  # the second, so that the page can load its picture ahead

Question = tuple[asking.Place, str | None]


class Answer(msgspec.Struct, forbid_unknown_fields=True):
    image: str
    mask: int
    ruling: Literal["right", "wrong", "stray"]
    class_name: str | None = None


class Answers(msgspec.Struct, forbid_unknown_fields=True):
    """One action of the person's, which is undone as a whole."""

    verdicts: Annotated[list[Answer], msgspec.Meta(max_length=5000)] = []
    finished: dict[str, bool] = {}  # by image


class Desk:
    def __init__(
        self,
        run: Run,
        annotations: Place | None,
        images: Place | None,
        out: Place,
        settings: MergeSettings,
    ) -> None:
        listing = run.listing()
        self.run, self.annotations, self.settings = run, annotations, settings
        self.folder, self.out = Location.of(images or listing.folder), Location.of(out)
        self.folder.reach()
        if not self.folder.is_folder():
            raise InputError(f"the run's images are not in {self.folder}: add --images")
        self.unjudged = matched(run, listing, annotations, settings, needs_vectors=True)
        add_ranker(run, self.unjudged, settings, remember=False)
        self.shelf = Shelf(run.shards, self.unjudged.labeled)
        if not (tables := list(filter(len, self.shelf.sample))):
            raise InputError(f"{run.title} has no mask to review yet")
        self.sample = asking.Sample.of(tables, [*map(self.unjudged.ranking.objectness, tables)])
        self._storing, self._learning, self._merging = (threading.RLock() for _ in range(3))
        self._obeying: tuple[Decisions, Pairing] | None = None
        self._knowledge: Knowledge | None = None
        self._learned_from: tuple[object, ...] = ()
        self._given: list[Question] = []
        self._skipped: set[tuple[str, int]] = set()
        self._decided: tuple[int, Decisions] = -1, Decisions()
        self.decisions()  # a damaged verdict stops the command, and not each request

    def decisions(self) -> Decisions:
        """As they are stored now, by whichever program. The same object until they change."""
        with self._storing:
            if len(actions := self.run.verdicts.actions()) != self._decided[0]:
                self._decided = len(actions), decided(actions, self.unjudged.labeled)
            return self._decided[1]

    def obeying(self) -> Pairing:
        """With the verdicts, from which it has not learned."""
        decisions, last = self.decisions(), self._obeying
        if not last or last[0] is not decisions:
            self._obeying = last = decisions, with_verdicts(self.unjudged, decisions)
        return last[1]

    def merge_settings(self) -> MergeSettings:
        """Unless the user has chosen what to find, that is their classes once they name one."""
        if "find" in self.settings.model_fields_set or not self.decisions().class_names():
            return self.settings
        return self.settings.model_copy(update={"find": "classes"})

    def find(self, what: str) -> None:
        self.settings = MergeSettings.of(
            self.settings.model_dump(exclude_unset=True) | {"find": what}
        )

    def knowledge(self) -> Knowledge:
        """It learns anew if the verdicts have changed, which may take a second."""
        with self._learning:
            pairing, settings = self.obeying(), self.merge_settings()
            state, knowledge = (pairing, settings.find, len(self._skipped)), self._knowledge
            if not knowledge or self._learned_from[0] is not pairing or self._learned_from != state:
                knowledge = Knowledge.of(pairing, self.shelf, self.sample, settings, self._skipped)
                self._knowledge, self._learned_from = knowledge, state
            return knowledge

    def current(self) -> Pairing:
        """It obeys every verdict, but does not wait to learn from the latest."""
        learned, now = self._knowledge or self.knowledge(), self.obeying()
        if learned.pairing.decisions.new_names != now.decisions.new_names:
            learned = self.knowledge()
        return replace(learned.pairing, originals=now.originals, decisions=now.decisions)

    def groups(self, round_number: int) -> list[asking.Group]:
        return asking.groups(self.sample, *settled(self.obeying(), self.sample), round_number)

    def questions(self) -> list[Question]:
        """The next ones. It waits for learning only where none is left."""
        # Those that the page has been given keep their places.
        ready = self._unanswered(
            self._given + (self._knowledge.questions if self._knowledge else [])
        )
        if len(ready) < _QUESTIONS_SHOWN:
            ready = self._unanswered(ready + self.knowledge().questions)
        self._given = given = ready[:_QUESTIONS_SHOWN]
        return given

    def skip(self, image: str, mask: int) -> None:
        self._skipped = self._skipped | {(image, mask)}  # another thread may be reading it

    def _unanswered(self, questions: list[Question]) -> list[Question]:
        sheets = self.decisions().sheets

        def is_open(question: Question) -> bool:
            image, mask = key = _key(question)
            sheet = sheets.get(image)
            is_said = sheet and (sheet.finished or any(v.mask == mask for v in sheet.verdicts))
            return not is_said and key not in self._skipped

        return list({_key(each): each for each in filter(is_open, questions)}.values())

    def answer(self, answers: Answers) -> str:
        """Store them. Returns the action's name."""
        by_image = defaultdict[str, list[Answer]](list, {name: [] for name in answers.finished})
        for each in answers.verdicts:
            by_image[each.image].append(each)
        if not by_image:
            raise InputError("there is no verdict to store")
        with self._storing:
            sheets = [self._sheet(k, v, answers.finished.get(k)) for k, v in by_image.items()]
            return self.run.verdicts.add(sheets)

    def _sheet(self, image: str, answers: list[Answer], finished: bool | None) -> Sheet:
        found = self.shelf.table(self.require_labeled(image))
        blank = Sheet.blank(image, self.unjudged.labeled[image])
        earlier = {each.mask: each for each in self.decisions().sheets.get(image, blank).verdicts}
        verdicts = []
        for answer in answers:
            if (verdict := earlier.get(answer.mask)) is None:
                if not len(own := np.flatnonzero(found.ids == answer.mask)):
                    raise InputError(f"{image} has no mask {answer.mask}. Load the page again")
                counts = choice.cleaned(found.take(own[:1]), self.unjudged.rules).counts[0]
                verdict = Verdict(answer.mask, answer.ruling, counts)
            elif finished and verdict.ruling in ("right", "wrong"):
                continue  # it may be from another tab, which this one has not caught up with
            name = None if answer.class_name is None else _class_name(answer.class_name)
            if answer.ruling == "stray" and not name:
                raise InputError("a stray needs the class that it does not have")
            name = None if answer.ruling == "wrong" else name
            verdicts.append(
                structs.replace(verdict, ruling=answer.ruling, class_name=name, score=1.0)
            )
        return structs.replace(blank, verdicts=tuple(verdicts), finished=finished)

    def require_labeled(self, image: str) -> str:
        if image not in self.unjudged.labeled:
            raise InputError(f"{image} is not a labeled image of this run")
        return image

    def size_of(self, image: str) -> tuple[int, int]:
        return Sheet.blank(image, self.unjudged.labeled[image]).size

    def rename(self, old: str, new: str) -> str:
        """To another class's name, it joins the two."""
        names, new = (
            {name_key(each): each for each in class_names(self.obeying())},
            _class_name(new),
        )
        if not names.pop(name_key(old), None):
            raise InputError(f"there is no class {old}. Load the page again")
        with self._storing:
            return self.run.verdicts.add(renames=(old, names.get(name_key(new), new)))

    def undo(self, action: str) -> None:
        with self._storing:
            if action not in self.run.verdicts.actions():
                raise InputError(f"there is no action {action} to undo")
            self.run.verdicts.add(undoes=action)

    def merge(self) -> Summary:
        with self._merging:
            values: dict[str, Any] = self.settings.model_dump(exclude_unset=True)
            values["find"] = self.knowledge().pairing.find
            return merge(self.run.folder, self.out, self.annotations, **values)


def _key(question: Question) -> tuple[str, int]:
    (found, index), _ = question
    return found.image, int(found.ids[index])


def _class_name(typed: str) -> str:
    name = " ".join(typed.split())
    if not name_key(name) or len(name) > _LONGEST_NAME:
        raise InputError(f"a class's name takes 1 to {_LONGEST_NAME} letters")
    if name_key(name) == name_key(coco.PSEUDO_CATEGORY):
        raise InputError(f"{name} stands for the masks that have no class: choose another name")
    return name
