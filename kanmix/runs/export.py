"""Exporting a run's model, with metadata that tells how to use the file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mmengine.config import ConfigDict

from ..errors import KanmixError, check_size
from ..exporting.graphs import Graph
from ..exporting.timm_folder import check_folder
from ..exporting.writing import ExportReport, check_out, export_graph
from ..openmmlab.export.photos import OnPhotos
from ..openmmlab.export.preprocessing import UNKNOWN, Preprocessing
from ..recipes.parts import preprocessor_of
from ..recipes.trained import Trained, TrainedOptions
from .export_timm import export_timm


@dataclass(kw_only=True)
class ExportOptions(TrainedOptions):
    out: Path
    format: str | None = None
    backbone: bool = False
    preprocess: bool = False
    size: Sequence[int] | None = None
    overwrite: bool = False


def export(options: ExportOptions) -> ExportReport | str:
    if options.format == "timm":
        if options.backbone or options.preprocess or options.size:
            raise KanmixError(
                "--backbone, --preprocess and --size are for a file, and not for --format timm."
            )
        check_folder(options.out, options.overwrite)
        trained = Trained(options)
        return export_timm(trained, _preprocessing(trained, needed=True), options.out)
    check_out(options.out, options.overwrite)
    trained = Trained(options)
    cfg, preprocessing = trained.cfg, _preprocessing(trained, options.preprocess)
    is_bare = cfg.model.get("type") == "SwapMixers" or "backbone" not in cfg.model
    backbone = cfg.model if is_bare else cfg.model.backbone
    if is_bare or options.backbone:
        cfg.model, cfg.data_preprocessor = backbone, None
    is_whole = not (is_bare or options.backbone) and bool(trained.task.is_dense or cfg.model.get("head"))
    graph = (trained.task.graph if is_whole else Graph)(trained.model("cpu"))
    built_for = backbone.get("input_size") or backbone.get("img_size")
    size = check_size("--size", options.size or built_for or preprocessing.fixed_size or 224)
    takes_any_size = (
        backbone.get("type") == "ViK" or options.preprocess or (is_whole and trained.task.is_dense)
    )
    dynamic_size = takes_any_size and not options.size
    if not dynamic_size:
        preprocessing = preprocessing.ending_at(size)
    windows = graph.settings.get("windows")
    if windows and not windows["local"] and dynamic_size and options.preprocess:
        raise KanmixError(
            "This model looks at all of its input, so it is right only on windows of the size that it trained on, "
            "and its caller must cut those. Export without --preprocess."
        )
    if options.preprocess or not dynamic_size:
        graph.settings.pop("windows", None)
    if options.preprocess:
        graph, dynamic_size = OnPhotos(graph, preprocessing), True
    metadata = {
        **(trained.facts if is_whole else {}),
        **graph.settings,
        "holds_preprocessing": options.preprocess,
        **preprocessing.as_metadata(),
    }
    if cfg.get("refuse_volumes"):
        metadata["refuse_volumes"] = True
    report = export_graph(graph, options.out, size, dynamic_size, lambda ends: {**metadata, **ends})
    return replace(report, lines=[*_instructions(metadata, preprocessing), *report.lines])


def _preprocessing(trained: Trained, needed: bool) -> Preprocessing:
    cfg = trained.cfg
    try:
        pipeline = trained.steps()
    except KanmixError:  # the config has no single test pipeline
        if needed:
            raise
        pipeline = [ConfigDict(type=UNKNOWN)]
    return Preprocessing.from_config(pipeline, preprocessor_of(cfg))


def _instructions(metadata: dict[str, Any], preprocessing: Preprocessing) -> list[str]:
    if metadata["holds_preprocessing"]:
        given = f"an image's {preprocessing.bands}" if preprocessing.bands else "the RGB bytes of a photo"
        lines = [f"Give it {given}, at any size. The file itself does these steps:"]
    else:
        lines = ["Before you give it a photo, do these steps; with --preprocess, the file would do them:"]
    lines += [f"  {number}. {step}" for number, step in enumerate(preprocessing.described(), start=1)]
    if windows := metadata.get("windows"):
        lines.append(
            "Give it a larger image in windows of {window} px, and keep what lies {margin} px inside each.".format(
                **windows
            )
        )
    if classes := metadata.get("classes"):
        more = f" and {len(classes) - 5:,} more, all in the metadata" if len(classes) > 5 else ""
        lines.append(f"classes: {', '.join(classes[:5])}{more}")
    return lines
