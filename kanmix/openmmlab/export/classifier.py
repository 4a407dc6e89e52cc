"""An mmpretrain classifier as a graph."""

import torch
from torch import Tensor, nn

from ...exporting.graphs import Graph, Outputs, Size
from .padding import padded


class ClassifierGraph(Graph):
    def __init__(self, model: nn.Module) -> None:
        from mmpretrain.models.heads import MultiLabelClsHead

        super().__init__(model)
        is_multi_label = isinstance(model.head, MultiLabelClsHead)
        self.settings = dict(task="classification", activation="sigmoid" if is_multi_label else "softmax")

    def forward(self, images: Tensor) -> Outputs:
        return super().forward(padded(images, self.model.data_preprocessor))

    def expected(self, images: Tensor, photo: Size | None = None) -> Outputs:
        if photo is None:
            return self(images)
        samples = self.model(padded(images, self.model.data_preprocessor), mode="predict")
        return torch.stack([sample.pred_score for sample in samples])

    def outputs(self, example: Outputs, on_photo: bool = False) -> dict[str, str]:
        if not isinstance(example, Tensor):
            return super().outputs(example)
        name, when = ("scores", "after") if on_photo else ("logits", "before")
        return {name: f"(batch, classes), {when} the {self.settings['activation']}"}
