"""Writing a model as timm publishes one: a folder of JSON and safetensors, with a model card."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import save_for_hf
from torch import Tensor

from ..checkpoints.swapped import RECORD_KEY
from ..errors import KanmixError
from ..files import check_absent
from ..version import __version__

FILES = ("model.safetensors", "README.md", "config.json")
_TOLERANCE = 1e-4

_CARD = """---
library_name: timm
pipeline_tag: {task}
tags: [timm, kanmix]
---

# {title}

Exported by kanmix {version}. {about}

```python
import kanmix  # registers its models with timm
import timm
from PIL import Image

model = timm.create_model("local-dir:THIS_FOLDER", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
outputs = model(transform(Image.open("photo.jpg").convert("{mode}"))[None])
```

{sections}"""


def check_folder(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise KanmixError(f"{folder} is a file, and --format timm writes a folder.")
    check_absent(
        [] if overwrite else [folder / name for name in FILES], "Choose another --out, or add --overwrite."
    )


def write_timm_folder(
    model: Any,
    folder: Path,
    data_config: Mapping[str, Any],
    classes: Sequence[str],
    about: str,
    images: Tensor,
    expected: Tensor,
) -> float:
    """Nothing is written unless timm opens it, and it gives `expected` for `images`. Returns the difference."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        draft = Path(name)
        model.pretrained_cfg.pop("label_names", None)  # those of the weights that it started from
        labels = dict(label_names=list(classes)) if classes else None
        save_for_hf(model, name, labels, safe_serialization=True, data_config=dict(data_config))
        config = json.loads((draft / "config.json").read_bytes())
        (draft / "README.md").write_text(_card(config, about), encoding="utf-8")
        with torch.no_grad():
            actual = timm.create_model(f"local-dir:{draft}", pretrained=True).eval()(images)
        gap = (actual - expected).abs().max().item() if actual.shape == expected.shape else torch.inf
        if not gap <= _TOLERANCE * max(1, expected.abs().max().item()):
            raise KanmixError(
                f"As a timm model it differs from the run's by {gap:.1e}, so nothing was written."
            )
        folder.mkdir(exist_ok=True)
        for file in FILES:
            (draft / file).replace(folder / file)
    return gap


def _card(config: Mapping[str, Any], about: str) -> str:
    published, arguments = config["pretrained_cfg"], config.get("model_args", {})
    record = arguments.get(RECORD_KEY, {})
    steps = {
        key: published.get(key)
        for key in ("input_size", "interpolation", "crop_pct", "crop_mode", "mean", "std")
    }
    facts = {"Preprocessing": steps, "New mixers": record.get("swaps"), "Classes": config.get("label_names")}
    # As one indented line of JSON, a user's class names stay text.
    sections = [
        f"## {title}\n\n    {json.dumps(fact, ensure_ascii=False)}\n" for title, fact in facts.items() if fact
    ]
    return _CARD.format(
        task="image-classification" if config["num_classes"] else "image-feature-extraction",
        title=f"{record['host']['model_name']} with new mixers" if record else config["architecture"],
        version=__version__,
        about=about,
        mode="L" if published["input_size"][0] == 1 else "RGB",
        sections="\n".join(sections),
    )
