"""Backbones: from images to a pyramid of feature maps."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import ConfigDict, PositiveInt
from torch import Tensor, nn

from obj2seq.core.part import BuildContext, Part
from obj2seq.layers.fused import fuse_resnet
from obj2seq.layers.norms import absorb_norms, fold_norms
from obj2seq.layers.roles import declare_role
from obj2seq.tasks.errors import UserError, unknown
from obj2seq.tasks.objects import Images

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
STAGES = 4


def normalise(images: Images, mean: Tensor, std: Tensor, dtype: torch.dtype) -> Tensor:
    """Pixels as a network's input, channels-last and zero on padding. `mean` and `std` are [3, 1, 1]."""
    pixels = images.pixels.contiguous(memory_format=torch.channels_last).float()
    pixels = torch.addcmul(-mean / std, pixels, 1 / (255 * std)).to(dtype)
    if images.padded:
        rows, columns = (torch.arange(n, device=pixels.device) for n in pixels.shape[2:])
        width, height = images.sizes[:, :, None, None, None].unbind(1)
        pixels = pixels * ((rows[:, None] < height) & (columns < width))
    return pixels


class Backbone(Part):
    """Turns images into feature maps. `model.backbone.kind` chooses it.

    Its parameters are trained at `train.backbone_lr_factor` times the learning rate.
    """

    sort = "backbone"
    channels: tuple[int, ...]
    """The channels of each map that `forward` gives. A subclass sets it."""
    mean: Tensor
    """[3, 1, 1], what `normalise` subtracts from pixels in 0..1. It is ImageNet's unless it is changed."""
    std: Tensor
    """[3, 1, 1], what `normalise` then divides by."""

    def __init__(self, context: BuildContext, options: Any) -> None:
        super().__init__(context, options)
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN)[:, None, None])
        self.register_buffer("std", torch.tensor(IMAGENET_STD)[:, None, None])
        declare_role(self, speed="backbone")

    def normalise(self, images: Images) -> Tensor:
        """The pixels as [B, 3, H, W] in the type of the weights, and zero on padding."""
        return normalise(images, self.mean, self.std, next(self.parameters()).dtype)

    def forward(self, images: Images) -> list[Tensor]:
        """Maps [B, channels, h, w] that each span the whole canvas, finest first."""
        raise NotImplementedError


@dataclass(frozen=True)
class ImagesWithStages(Images):
    """Images, and what another network's backbone has made of them."""

    stages: list[Tensor] = field(default_factory=list)

    def map(self, function: Callable[[Tensor], Tensor]) -> "ImagesWithStages":
        return ImagesWithStages(function(self.pixels), function(self.sizes), self.padded, self.stages)


class SharedBackbone(Backbone):
    """The frozen backbone of the model that a branch was added to. Only `--keep` chooses it."""

    name = "shared"

    class Options(Backbone.Options):
        channels: list[PositiveInt]
        """Those of each of that backbone's stages."""

    def __init__(self, context: BuildContext, options: Any) -> None:
        super().__init__(context, options)
        self.channels = tuple(options.channels)

    def forward(self, images: Images) -> list[Tensor]:
        if not isinstance(images, ImagesWithStages):
            raise UserError("model.backbone.kind: `shared` is for the branches that --keep adds.")
        return images.stages


class TimmBackbone(Backbone):
    """The last four stages of any timm model."""

    name = "timm"

    class Options(Backbone.Options):
        """Passed to timm, such as `dynamic_img_size: true` for a ViT."""

        # No text is allowed: a checkpoint could name a file or an address for timm to load.
        model_config = ConfigDict(extra="allow")
        __pydantic_extra__: dict[str, bool | int | list[int]]

    def __init__(self, context: BuildContext, options: Any) -> None:
        super().__init__(context, options)
        import timm

        self.settings = settings = context.architecture.backbone
        pretrained = context.pretrained
        if not timm.is_model(settings.name):
            raise UserError(
                f"model.backbone.name: {unknown('timm model', settings.name, timm.list_models())}"
            )
        options = options.model_dump() | ({"output_stride": 16} if settings.dilated else {})
        try:
            self.body = timm.create_model(
                settings.name, pretrained=pretrained and settings.pretrained, features_only=True, **options
            )
        except Exception as error:  # timm asserts, and passes on the errors of the hub's HTTP library.
            raise UserError(
                f"model.backbone: timm cannot make '{settings.name}' with the options {options}: {error!r}. "
                "If its weights cannot be downloaded, set model.backbone.pretrained=false."
            ) from error
        self.channels = tuple(self.body.feature_info.channels()[-STAGES:])
        # A ViT keeps one size throughout, so its stages are resampled into a pyramid.
        self.flat = len(set(self.body.feature_info.reduction())) == 1
        # Padding to whole patches would shift the features against the image; stretching does not.
        stretches = self.flat and options.get("dynamic_img_size") and not options.get("dynamic_img_pad")
        self.multiple = self.body.feature_info.reduction()[0] if stretches else 1
        self.is_resnet = settings.name.startswith(("resnet", "resnext", "wide_resnet"))
        for name, default in (("mean", IMAGENET_MEAN), ("std", IMAGENET_STD)):
            self.register_buffer(
                name, torch.tensor(self.body.pretrained_cfg.get(name, default))[:, None, None]
            )
        declare_role(self, decay=True, matrix=True)
        self._freeze()

    def _freeze(self) -> None:
        if stages := self.body.feature_info.module_name()[: self.settings.frozen_stages]:
            # Modules are listed in the order in which they run. timm may have flattened their names.
            modules = list(self.body.named_modules())
            prefix = stages[-1].replace(".", "_") + "_"
            flat_names = [f"{name.replace('.', '_')}_".removeprefix("model_") for name, _ in modules]
            last = max(position for position, name in enumerate(flat_names) if name.startswith(prefix))
            for _, module in modules[: last + 1]:
                for parameter in module.parameters(recurse=False):
                    parameter.requires_grad_(False)
        if self.settings.frozen_norm:
            for module in self.body.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.requires_grad_(False)
                    if not module.weight.any():
                        # Untrained, timm starts a block's last scale at 0. Frozen there, it kills the block.
                        nn.init.ones_(module.weight)
            if self.is_resnet:
                absorb_norms(self.body)

    def fold_norms(self) -> None:
        if self.is_resnet:
            fold_norms(self.body)

    def fuse(self) -> None:
        if self.is_resnet:
            fuse_resnet(self.body)

    def forward(self, images: Images) -> list[Tensor]:
        pixels = self.normalise(images)
        whole = tuple(-(-side // self.multiple) * self.multiple for side in pixels.shape[2:])
        stretched = pixels if whole == pixels.shape[2:] else F.interpolate(pixels, whole, mode="bilinear")
        try:
            stages = self.body(stretched)[-STAGES:]
        except (AssertionError, ValueError) as error:
            raise UserError(
                f"model.backbone: '{self.settings.name}' does not take an input of {pixels.shape[3]} x "
                f"{pixels.shape[2]} pixels ({error}). Change input.size or, for a ViT, set "
                "model.backbone.options.dynamic_img_size=true."
            ) from error
        if str(getattr(self.body, "output_fmt", "")).endswith("NHWC"):
            stages = [stage.permute(0, 3, 1, 2) for stage in stages]
        if self.flat:
            strides = (4, 8, 16, 32)[-len(stages) :]
            sizes = [[-(-side // stride) for side in pixels.shape[2:]] for stride in strides]
            stages = [F.interpolate(s, size, mode="bilinear") for s, size in zip(stages, sizes, strict=True)]
        return stages
