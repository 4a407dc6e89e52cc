"""One page on what a model's KAN layers and mixers learned."""

import math
import os
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import KanmixError
from ..kan import CurveLayer, KANLinear, kan_layers, record_inputs
from ..kan.pruning import edge_moments
from ..mixers import AxisMixer, KANConv, LowRankGlobal
from . import figures
from .curves import bent_share, common_stretch, roughness, strongest_curves
from .page import Section, earlier_files, write_page
from .parts import (
    BATCH_SIZE,
    PARTS,
    Site,
    field_area,
    find_sites,
    global_modes,
    receptive_fields,
    vertical_shares,
)

CURVES_PER_LAYER = 4
#: Each receptive field takes a backward pass for each stage, so they use only the first images.
FIELD_IMAGES = 16
OUTSIDE_MIXERS = "Layers"


class Probed(NamedTuple):
    """A KAN layer, and the inputs that it got."""

    name: str
    label: str
    layer: CurveLayer
    samples: Tensor


def explain(
    model: nn.Module,
    inputs: Tensor,
    out: str | os.PathLike[str],
    *,
    title: str | None = None,
    subtitle: str = "",
    untrained: nn.Module | None = None,
    overwrite: bool = False,
) -> Path:
    """Write figures, `summary.json` and a self-contained `index.html` into `out`. Returns the page's path.

    Args:
        model: a KAN, a ViK, or any module with kanmix's mixers in it.
        inputs: a batch as `model` takes it, already preprocessed.
        untrained: the same model before training, to set its roughness beside.

    Examples:
        >>> kanmix.analysis.explain(kanmix.KAN([2, 1]), torch.randn(50, 2), "page").name
        'index.html'
    """
    folder = Path(out).expanduser()
    earlier_files(folder, overwrite)
    if not isinstance(inputs, Tensor) or inputs.ndim < 2 or not len(inputs):
        raise KanmixError("inputs must be a tensor that holds a batch of at least one sample.")
    if not all(tensor.isfinite().all() for tensor in (inputs, *model.parameters())):
        raise KanmixError("The model or its inputs hold NaN or infinite values.")
    inputs = inputs.to(next(model.parameters(), inputs))
    sites = find_sites(model, inputs)
    sections = []
    if not sites or any(isinstance(module, CurveLayer) for module in model.modules()):
        stages = _probe_layers(model, inputs, sites)
        sections.append(_curves(stages))
        # A kink has no finite roughness, and the convolutions' curves are mostly hinges.
        linear = {
            stage: [p for p in held if isinstance(p.layer, KANLinear)] for stage, held in stages.items()
        }
        if any(linear.values()):
            sections.append(_roughness({stage: held for stage, held in linear.items() if held}, untrained))
        if convolutions := [p for held in stages.values() for p in held if isinstance(p.layer, KANConv)]:
            sections.append(_taps(convolutions))
    if any(site.parts(AxisMixer) for site in sites):
        sections.append(_gates(model, inputs, sites))
    if any(site.parts(LowRankGlobal) for site in sites):
        sections.append(_modes(sites))
    if sites and inputs.ndim == 4:
        sections.append(_fields(model, inputs[:FIELD_IMAGES], sites))
    measured = f"Measured on a batch of shape {' × '.join(map(str, inputs.shape))}."
    title = title or f"What this {type(model).__name__} learned"
    return write_page(folder, title, f"{subtitle} {measured}".strip(), sections, overwrite)


def _probe_layers(model: nn.Module, inputs: Tensor, sites: Sequence[Site]) -> dict[str, list[Probed]]:
    layers = kan_layers(model)
    homes = {layer: site for site in sites for layer in site.parts(CurveLayer).values()}
    stages: dict[str, list[Probed]] = {}
    for name, samples in record_inputs(model, inputs.split(BATCH_SIZE) if sites else inputs).items():
        site = homes.get(layers[name])
        label = site.label if site and len(site.parts(CurveLayer)) == 1 else name or "The layer"
        stage = f"Stage {site.stage}" if site else OUTSIDE_MIXERS
        stages.setdefault(stage, []).append(Probed(name, label, layers[name], samples))
    return stages


def _curves(stages: Mapping[str, Sequence[Probed]]) -> Section:
    drawn = {
        f"curves-{stage.lower().replace(' ', '-')}": figures.curves_figure(
            {p.label: strongest_curves(p.layer, p.samples, CURVES_PER_LAYER) for p in layers}
        )
        for stage, layers in stages.items()
    }
    text = (
        f"Each panel shows the {CURVES_PER_LAYER} edges of a KAN layer whose output varies most, named "
        "input→output, or in a convolution, channel at (row, column) from the middle tap. A curve is the "
        "edge's whole function. Under it, in the same colour, is the histogram of the values that it gets."
    )
    return Section("curves", "Learned curves", text, drawn)


def _roughness(stages: Mapping[str, Sequence[Probed]], untrained: nn.Module | None) -> Section:
    # A stage with narrower inputs sees fewer waves of the same curves, so stages share one stretch of x.
    staged = [p.samples for stage, held in stages.items() if stage != OUTSIDE_MIXERS for p in held]
    stretch = common_stretch(staged) if staged else None

    def measure(layers: Mapping[str, CurveLayer]) -> dict[str, list[float]]:
        return {
            stage: [
                roughness(layers[p.name], p.samples, None if stage == OUTSIDE_MIXERS else stretch)
                for p in held
            ]
            for stage, held in stages.items()
        }

    own = {p.name: p.layer for held in stages.values() for p in held}
    fresh = {} if untrained is None else kan_layers(untrained)
    # Pruned nodes leave no layer to compare with.
    is_comparable = all(n in fresh and fresh[n].in_features == layer.in_features for n, layer in own.items())
    after, before = measure(own), measure(fresh) if is_comparable else {}
    numbers: dict[str, dict[str, Any]] = {}
    table = [["", "Roughness", "Lowest", "Highest", "Over its own inputs"]]
    if is_comparable:
        table[0].append("Untrained")
    for stage, values in after.items():
        more = {"over_own_inputs": mean(roughness(p.layer, p.samples) for p in stages[stage])}
        more |= {"untrained": mean(before[stage])} if before else {}
        by_name = {p.name: value for p, value in zip(stages[stage], values, strict=True)}
        numbers[stage] = {"mean": mean(values), "layers": by_name, **more}
        row = (mean(values), min(values), max(values), *more.values())
        table.append([stage, *(f"{value:.2f}" for value in row)])
    where = "the middle 98% of their inputs"
    if stretch is not None:
        where = f"x from {stretch[0]:.1f} to {stretch[1]:.1f}, on average {where}"
    text = (
        f"Roughness counts the waves that a layer's curves make across {where}: 0 for straight lines, and k "
        "for sines with k periods. "
        + ("Untrained is the same measure for freshly drawn weights. " if is_comparable else "")
        + smoothness_verdict([mean(values) for stage, values in after.items() if stage != OUTSIDE_MIXERS])
    )
    drawn = {"roughness": figures.roughness_figure(after, before)}
    return Section("roughness", "Roughness", text.strip(), drawn, numbers, table)


def smoothness_verdict(means: Sequence[float]) -> str:
    if len(means) < 2:
        return ""
    first, last = means[0], means[-1]
    if abs(last - first) <= 0.05 * first:
        finding = "the last stage is within 5% of the first, which does not support that"
    elif last > first:
        finding = "the last stage is rougher than the first, which goes against that"
    elif all(later < earlier for earlier, later in pairwise(means)):
        finding = "roughness falls at every stage, which agrees"
    else:
        finding = "the last stage is smoother than the first, but roughness does not fall at every stage"
    return f"The ViK paper reads late stages as smoother than early ones. Here {finding}."


@torch.no_grad()
def _taps(layers: Sequence[Probed]) -> Section:
    shares, numbers = {}, {}
    table = [["", "Bent (%)", "Middle tap (%)", "Pruned (%)"]]
    for name, label, layer, samples in layers:
        spread = edge_moments(layer, samples)[1].sum(1).cpu()
        share, bent = spread / spread.sum().clamp_min(1e-30), bent_share(layer, samples)
        shares[label] = share.view(math.isqrt(len(share)), -1)
        numbers[name] = {"bent": bent, "shares": shares[label].tolist()}
        row = bent, share[len(share) // 2], 1 - layer.live_edges().float().mean()
        table.append([label, *(f"{100 * value:.0f}" for value in row)])
    text = (
        "Each square is the kernel of a KAN convolution: the brighter a tap, the more its curves vary, over all "
        "channels. Bent is the share of the curves' variance that straight lines leave unexplained: at 0, a plain "
        "depthwise convolution would do the same, and at 100 it could do none of it."
    )
    return Section("taps", "Taps", text, {"taps": figures.taps_figure(shares)}, numbers, table)


def _gates(model: nn.Module, images: Tensor, sites: Sequence[Site]) -> Section:
    shares = vertical_shares(model, images)
    found = [
        (s.label, n, shares[part]) for s in sites for n, part in s.parts(AxisMixer).items() if part in shares
    ]
    text = (
        "Each block's gate looks at the image and splits its axis mixing between a vertical and a horizontal "
        "convolution. A dot is one image. Where the dots lie on one spot, the gate ignores the image."
    )
    drawn = {"gates": figures.gates_figure([(label, values) for label, _, values in found])}
    numbers = {name: {"mean": v.mean().item(), "std": v.std(correction=0).item()} for _, name, v in found}
    return Section("gates", "Axis gates", text, drawn, numbers)


def _modes(sites: Sequence[Site]) -> Section:
    found = [
        (site.label, name, global_modes(part, site.grid))  # type: ignore[arg-type]
        for site in sites
        for name, part in site.parts(LowRankGlobal).items()
    ]
    text = (
        "The global mapping adds QP·y to each channel y. These are the strongest singular vectors of QP: a "
        "mode measures how much of the pattern on the left a channel holds, and adds that much of the "
        "pattern on the right, times its gain. Red and blue are opposite signs."
    )
    drawn = {"modes": figures.modes_figure([(label, modes) for label, _, modes in found])}
    return Section(
        "modes", "Global modes", text, drawn, {name: modes[0].tolist() for _, name, modes in found}
    )


def _fields(model: nn.Module, images: Tensor, sites: Sequence[Site]) -> Section:
    fields = {"whole model": receptive_fields(model, sites, images)}
    for name, kind in PARTS.items():
        if any(site.parts(kind) for site in sites):
            fields[f"without {name}"] = receptive_fields(model, sites, images, kind)
    text = (
        "How strongly each pixel moves the middle of each stage's last map: the size of the gradient, summed "
        f"over {len(images)} of the images. “Without” bypasses that part in every block, with no retraining. "
        "Under each picture is the share of the pixels that holds 90% of the field. Norms and gates that "
        "average over the map give every pixel a little weight."
    )
    numbers = {variant: [field_area(field) for field in by_stage] for variant, by_stage in fields.items()}
    drawn = {"receptive-fields": figures.fields_figure(fields)}
    return Section("receptive_fields", "Effective receptive field", text, drawn, numbers)
