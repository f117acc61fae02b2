"""The subcommands. Nothing heavy is imported until one of them runs."""

from importlib.metadata import version as installed_version
from typing import Annotated, Any

import typer
from typer import Argument, Option

import sos_ray
from sos_ray.cli.output import execute

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Images = Annotated[str, Argument(metavar="IMAGES", help="A folder or URI.")]
Masks = Annotated[str, Argument(metavar="RUN", help="What `label` wrote, or `predict`'s results.")]
RunFolder = Annotated[str, Argument(metavar="RUN", help="What `label` wrote.")]
Merged = Annotated[str, Argument(metavar="FILE", help="Annotations, such as `merge` writes.")]
OutFile = Annotated[str, Option("--out", metavar="FILE", help="The file to write.")]
OutFolder = Annotated[str, Option("--out", metavar="DIR", help="The folder to write.")]
Subset = Annotated[
    str | None, Option(metavar="FILE", help="Take these annotations' images and ids.")
]
_FORMATS = "COCO, VIA, LabelMe, YOLO or Pascal VOC"
Originals = Annotated[str | None, Option(metavar="FILE", help=f"Your annotations: {_FORMATS}.")]
Find = Annotated[
    str | None,
    Option(metavar="objects|classes|both", help="Unnamed objects (the default), or your classes."),
]
TruthFile = Annotated[str, Option(metavar="FILE", help=f"The true objects: {_FORMATS}.")]
Known = Annotated[
    str | None, Option(metavar="voc|all|none|NAME,NAME", help="The classes that count as known.")
]
Tile = Annotated[
    str | None, Option(metavar="auto|off|PIXELS", help="Cut large images into tiles of this side.")
]
Config = Annotated[str | None, Option(metavar="FILE", help="Settings in YAML.")]
Changes = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting. Repeatable.")
]
Experiment = Annotated[str, Argument(metavar="CONFIG.yaml", help="Its data and settings.")]
OtherOut = Annotated[str | None, Option(metavar="DIR", help="In place of the file's `out`.")]
Json = Annotated[bool, Option("--json", help="Print the summary as one JSON object.")]


def _settings(stage: str, config: str | None, changes: list[str] | None, **flags: Any) -> Any:
    """What is set in the stage's section: by the file, then `--set`, then the flags."""
    from sos_ray.config import files as settings

    given = [f"{key}={value}" for key, value in flags.items() if value is not None]
    section = getattr(settings.load(config, [*(changes or []), *given], stage), stage)
    return section.model_dump(exclude_unset=True)


def _merge_settings(config: str | None, changes: list[str] | None, **flags: Any) -> Any:
    """For a command that chooses masks as `merge` does. A bare key is its own, not `merge`'s."""
    qualified = [change for change in changes or [] if change.startswith("merge.")]
    return _settings("merge", config, qualified, **flags)


def _version(wanted: bool) -> None:
    if wanted:
        print(installed_version("sos-ray"))
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    """Find more of your own classes, or the objects that nobody annotated, and train on them."""


@app.command()
def label(
    images: Images,
    out: Annotated[str, Option(metavar="RUN", help="The run to begin or resume.")],
    annotations: Subset = None,
    examples: Annotated[
        str | None, Option(metavar="FILE", help=f"Search for the like of these: {_FORMATS}.")
    ] = None,
    search_again: Annotated[
        bool, Option("--search-again", help="Redo the images that these examples did not steer.")
    ] = False,
    preset: Annotated[
        str | None,
        Option(
            metavar="NAME", help="ranked (the default), fast, authors, paper, grid or bottom-up."
        ),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="DIR", help="For bottom-up: what `train` wrote.")
    ] = None,
    sam: Annotated[
        str | None, Option(metavar="vit-b|vit-l|vit-h|sam2-tiny|PATH", help="Default: vit-h.")
    ] = None,
    precision: Annotated[
        str | None, Option(metavar="auto|fp32|bf16|fp16|int8", help="Default: auto.")
    ] = None,
    tile: Tile = None,
    config: Config = None,
    changes: Changes = None,
    as_json: Json = False,
) -> None:
    """Find object masks in a pool of images. Run it again to resume."""
    flags = {"preset": preset, "sam": sam, "precision": precision, "model": model, "tile": tile}
    flags |= {"examples": examples, "search_again": "true" if search_again else None}
    execute(
        lambda: sos_ray.label(
            images, out, annotations, **_settings("label", config, changes, **flags)
        ),
        as_json,
    )


@app.command()
def status(
    run: RunFolder, config: Config = None, changes: Changes = None, as_json: Json = False
) -> None:
    """Count a run's labeled, pending and failed images."""

    def stage() -> dict[str, Any]:
        if config or changes:
            _settings("label", config, changes)
        return sos_ray.status(run)

    execute(stage, as_json, failures_count=False)


@app.command()
def merge(
    run: Masks,
    out: OutFile,
    annotations: Originals = None,
    find: Find = None,
    known: Known = None,
    levels: Annotated[
        str | None, Option(metavar="wholes|parts|both", help="For bottom-up. Default: wholes.")
    ] = None,
    config: Config = None,
    changes: Changes = None,
    as_json: Json = False,
) -> None:
    """Write a run's masks and your annotations as one COCO file."""
    flags = {"find": find, "known": known, "levels": levels}
    execute(
        lambda: sos_ray.merge(
            run, out, annotations, **_settings("merge", config, changes, **flags)
        ),
        as_json,
    )


@app.command()
def score(
    file: Merged,
    truth: TruthFile,
    known: Known = None,
    config: Config = None,
    changes: Changes = None,
    as_json: Json = False,
) -> None:
    """Measure pseudo annotations against the true objects, by class where they have one."""
    execute(
        lambda: sos_ray.score(file, truth, **_settings("score", config, changes, known=known)),
        as_json,
    )


@app.command()
def train(
    file: Merged,
    images: Annotated[str, Option(metavar="DIR", help="The folder or URI of its images.")],
    out: Annotated[str, Option(metavar="MODEL", help="The model folder to write.")],
    preset: Annotated[
        str | None, Option(metavar="dinov2|mask-rcnn|bottom-up|unet", help="Default: by the data.")
    ] = None,
    classes: Annotated[
        bool | None, Option("--classes/--no-classes", help="Keep the categories, or pool them.")
    ] = None,
    init: Annotated[
        str | None,
        Option(metavar="MODEL", help="Start from a model, or an MMDetection checkpoint."),
    ] = None,
    tile: Tile = None,
    known: Known = None,
    config: Config = None,
    changes: Changes = None,
    as_json: Json = False,
) -> None:
    """Train a Mask R-CNN. Run it again to resume."""
    flags = {"preset": preset, "known": known, "classes": classes, "init": init, "tile": tile}
    execute(
        lambda: sos_ray.train(file, images, out, **_settings("train", config, changes, **flags)),
        as_json,
    )


@app.command()
def predict(
    model: Annotated[str, Argument(metavar="MODEL", help="What `train` wrote.")],
    images: Images,
    out: OutFile,
    annotations: Subset = None,
    tile: Tile = None,
    config: Config = None,
    changes: Changes = None,
    as_json: Json = False,
) -> None:
    """Run a trained model over images, and write COCO results."""
    execute(
        lambda: sos_ray.predict(
            model, images, out, annotations, **_settings("predict", config, changes, tile=tile)
        ),
        as_json,
    )


@app.command()
def evaluate(
    results: Annotated[str, Argument(metavar="RESULTS", help="What `predict` wrote.")],
    truth: TruthFile,
    known: Known = None,
    budget: Annotated[str | None, Option(metavar="ldet|oln", help="Default: ldet.")] = None,
    classes: Annotated[bool, Option("--classes", help="COCO's usual AP, class by class.")] = False,
    config: Config = None,
    changes: Changes = None,
    as_json: Json = False,
) -> None:
    """Measure mask AP and AR: with the classes pooled, or by class."""
    flags = {"known": known, "budget": budget, "classes": classes or None}
    execute(
        lambda: sos_ray.evaluate(results, truth, **_settings("evaluate", config, changes, **flags)),
        as_json,
    )


@app.command()
def review(
    run: RunFolder,
    annotations: Originals = None,
    find: Annotated[
        str | None,
        Option(metavar="objects|classes|both", help="Default: your classes, once you name one."),
    ] = None,
    known: Known = None,
    out: Annotated[str, Option(metavar="FILE", help="The page's merged file.")] = "merged.json",
    port: Annotated[
        int, Option(metavar="N", help="Default: any free one.", show_default=False)
    ] = 0,
    images: Annotated[str | None, Option(metavar="DIR", help="If they have moved.")] = None,
    before: Annotated[
        str | None, Option(metavar="FILE", help="In place of the page: what `export` wrote...")
    ] = None,
    after: Annotated[
        str | None, Option(metavar="FILE", help="...and what an editor made of it.")
    ] = None,
    config: Config = None,
    changes: Changes = None,
    as_json: Json = False,
) -> None:
    """Confirm, name and reject masks in the browser. `merge` obeys, and learns from it."""

    def stage() -> dict[str, Any]:
        values = _settings("merge", config, changes, find=find, known=known)
        return sos_ray.review(
            run,
            annotations,
            before=before,
            after=after,
            images=images,
            out=out,
            port=port,
            **values,
        )

    execute(stage, as_json)


@app.command()
def report(
    run: Annotated[
        str, Argument(metavar="RUN|FILE", help="A run, a merged file, or `predict`'s results.")
    ],
    out: OutFolder,
    annotations: Originals = None,
    truth: Annotated[
        str | None, Option(metavar="FILE", help="The true objects, to show hits and misses.")
    ] = None,
    find: Find = None,
    known: Known = None,
    images: Annotated[
        str | None, Option(metavar="DIR", help="The images: for a file, or if they have moved.")
    ] = None,
    config: Config = None,
    changes: Changes = None,
    as_json: Json = False,
) -> None:
    """Write a page that shows a run, a merged file or a model's results."""

    def stage() -> dict[str, Any]:
        values = _settings("report", config, changes)
        merge = _merge_settings(config, changes, find=find, known=known)
        return sos_ray.write_report(run, out, annotations, images, merge, truth, **values)

    execute(stage, as_json)


@app.command()
def export(
    file: Annotated[str, Argument(metavar="FILE", help="Annotations, results, or a model.")],
    out: Annotated[str, Option(metavar="FILE|DIR", help="A file, or for yolo a folder.")],
    format: Annotated[str | None, Option(metavar="coco|yolo|onnx", help="Default: coco.")] = None,
    images: Annotated[
        str | None, Option(metavar="DIR", help="For yolo: copy the images in.")
    ] = None,
    config: Config = None,
    changes: Changes = None,
    as_json: Json = False,
) -> None:
    """Write masks as polygons, for CVAT, Label Studio or YOLO, or a model as ONNX."""
    execute(
        lambda: sos_ray.export(
            file,
            out,
            images,
            _merge_settings(config, changes),
            **_settings("export", config, changes, format=format),
        ),
        as_json,
    )


@app.command()
def convert(
    source: Annotated[str, Argument(metavar="SOURCE", help="A file or folder of annotations.")],
    out: OutFile,
    as_json: Json = False,
) -> None:
    """Write VIA, LabelMe, YOLO, Pascal VOC, LVIS, ADE20K or UVO annotations as plain COCO."""
    execute(lambda: sos_ray.convert(source, out), as_json)


def _with_out(changes: list[str] | None, out: str | None) -> list[str]:
    return [*(changes or []), *([f"out={out}"] if out else [])]


@app.command()
def run(
    config: Experiment, out: OtherOut = None, changes: Changes = None, as_json: Json = False
) -> None:
    """Label, merge, train, predict and evaluate. Finished stages are skipped."""
    execute(lambda: sos_ray.run(config, _with_out(changes, out)), as_json)


@app.command()
def study(
    config: Experiment, out: OtherOut = None, changes: Changes = None, as_json: Json = False
) -> None:
    """Compare priors and settings on one pool, encoding each image once."""
    execute(lambda: sos_ray.study(config, _with_out(changes, out)), as_json)


@app.command()
def demo(out: OutFolder = "sos-ray-demo", as_json: Json = False) -> None:
    """Try the whole job on a few bundled photographs."""
    execute(lambda: sos_ray.demo(out), as_json)
