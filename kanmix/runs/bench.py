"""What `kanmix bench` measures of a run."""

from ..bench.suites import Backbone
from ..errors import check_size
from ..recipes.trained import Trained, TrainedOptions


def backbone_of(run: str) -> Backbone:
    trained = Trained(TrainedOptions(source=run))
    settings = trained.cfg.model.get("backbone", {})
    side = check_size("size", settings.get("input_size") or settings.get("img_size") or 224)[0]
    channels = settings.get("backbone", settings).get("in_channels", 3)  # a swap holds its host
    return Backbone(lambda _: trained.model("cpu").backbone, channels, side)
