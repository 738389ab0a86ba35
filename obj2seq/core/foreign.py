"""RT-DETR, D-FINE, DEIMv2, LW-DETR and RF-DETR as a `Detector`, with transformers as a library."""

import math
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from obj2seq.core.detections import Bucket, Detections, Features, Groups, Queries, Search
from obj2seq.core.detector import Detector
from obj2seq.core.encoder.backbone import IMAGENET_MEAN, IMAGENET_STD, normalise
from obj2seq.core.foreign_config import SHARED_HEADS, STAGE_CHANNELS, family_config, strides
from obj2seq.core.part import BuildContext
from obj2seq.layers.levels import Levels
from obj2seq.layers.precision import keep_float32
from obj2seq.layers.roles import declare_role
from obj2seq.tasks.objects import Images

_BACKBONE_MODULES = ("backbone", "conv_encoder")
"""What the families call their backbones. DEIMv2 uses the second name."""

_CLASS_HEADS = {"class_embed", "enc_score_head", "enc_out_class_embed"}
_seen: ContextVar[list[Any]] = ContextVar("seen")
"""What hooks catch in the running forward pass: the backbone's stages, then the decoder's arguments."""


class ClassRows(nn.Module):
    """A class head that can grow. Its `spare` rows stand for no class, but affect the choice of queries."""

    def __init__(self, width: int, classes: int, spare: int) -> None:
        super().__init__()
        self.classes = nn.Linear(width, classes)
        self.spare = nn.Linear(width, spare) if spare else None

    def forward(self, features: Tensor) -> Tensor:
        logits = self.classes(features)
        return logits if self.spare is None else torch.cat([logits, self.spare(features)], -1)


def _catch_stage(module: nn.Module, arguments: Any, output: Tensor) -> None:
    _seen.get().append(output)


def _catch_memory(module: nn.Module, arguments: Any, keywords: dict[str, Any]) -> None:
    _seen.get().append(keywords)


class ForeignDetector(Detector):
    """Its first "layer" is the choice of queries among the memory's tokens, trained like the rest."""

    mean: Tensor
    std: Tensor

    def __init__(self, context: BuildContext) -> None:
        super().__init__()
        foreign, classes = context.architecture.imported.foreign, len(context.schema.names)
        assert foreign is not None
        config = family_config(foreign.config)
        from transformers import AutoModelForObjectDetection
        from transformers.initialization import no_init_weights

        with no_init_weights():
            whole = AutoModelForObjectDetection.from_config(config, dtype=torch.float32)
        self.model, self.shared_heads = whole.model, config.model_type in SHARED_HEADS
        if self.shared_heads:
            self.class_embed, self.bbox_embed = whole.class_embed, whole.bbox_embed
        for name, module in list(self.named_modules()):
            if isinstance(module, nn.Linear) and _CLASS_HEADS & set(name.split(".")):
                self.set_submodule(name, ClassRows(module.in_features, classes, foreign.spare_rows))

        declare_role(self, decay=True, matrix=True)
        for name, module in self.named_modules():
            if name.rpartition(".")[2] in _BACKBONE_MODULES:
                declare_role(module, speed="backbone")

        self.classes, self.answers = classes, context.architecture.decoder.layers
        keep_float32(self)
        # Prediction lowers it through autocast, since the boxes need float32 weights.
        self.precision = torch.float32
        finest, self.multiple = strides(config)
        self.least_side = finest * math.ceil(config.num_queries**0.5)
        levels = config.num_feature_levels
        backbone_channels, finer_stages = (config.d_model,) * levels, 0
        if channels := STAGE_CHANNELS.get(config.backbone_config.model_type):
            backbone_channels = tuple(getattr(config.backbone_config, channels))
            finer_stages = min(config.backbone_config.out_indices) - 1
            stages = next(module for name, module in self.named_modules() if name.endswith(".encoder.stages"))
            for stage in stages.children():
                stage.register_forward_hook(_catch_stage)
        self.context = replace(
            context, backbone_channels=backbone_channels, finer_stages=finer_stages, memory_levels=levels
        )
        self.model.decoder.register_forward_pre_hook(_catch_memory, with_kwargs=True)
        for name, default in (("mean", IMAGENET_MEAN), ("std", IMAGENET_STD)):
            self.register_buffer(name, torch.tensor(default)[:, None, None])

    def __getstate__(self) -> dict[str, Any]:
        """At first use transformers adds hooks that cannot be pickled. Without them it adds them again."""
        for module in self.modules():
            vars(module).pop("_output_capturing_hooks_installed", None)
            for key, hook in list(module._forward_hooks.items()):
                if getattr(hook, "__name__", "") == "output_capturing_hook":
                    del module._forward_hooks[key]
        return super().__getstate__()

    def fixed_shape_modules(self) -> list[nn.Module]:
        return []  # The hooks that catch its features would break a compiled graph.

    def _input(self, images: Images) -> Tensor:
        """The canvas, stretched where need be to a size that the family can take."""
        pixels = normalise(images, self.mean, self.std, torch.float32)
        size = tuple(
            -(-max(side, self.least_side) // self.multiple) * self.multiple for side in pixels.shape[2:]
        )
        return pixels if size == pixels.shape[2:] else F.interpolate(pixels, size, mode="bilinear")

    def _answers(self, output: Any, every_layer: bool) -> list[tuple[Tensor, Tensor]]:
        """Logits, and boxes in units of the canvas."""
        if self.shared_heads:
            centre, size = output.intermediate_reference_points[-1].float().chunk(2, -1)
            queries = output.intermediate_hidden_states[0 if every_layer else -1 :]
            shift, growth = self.bbox_embed(queries).float().chunk(2, -1)
            boxes = torch.cat([centre + shift * size, size * growth.exp()], -1)
            layers = list(zip(self.class_embed(queries), boxes, strict=True))
            choice = (
                self.model.enc_out_class_embed[0](output.enc_outputs_class),
                output.enc_outputs_coord_logits,
            )
        else:
            logits, boxes = output.intermediate_logits, output.intermediate_reference_points
            layers = list(zip(logits.unbind(1), boxes.unbind(1), strict=True))
            choice = output.enc_topk_logits, output.enc_topk_bboxes
        if not every_layer:
            return layers[-1:]
        # D-FINE and DEIMv2 give one answer too many while they train, and only the last while frozen.
        padded = layers[:1] * self.answers + layers
        return [choice, *padded[-(self.answers - 1) :]]

    def forward(self, images: Images, search: Search) -> Detections:
        pixels, exact = self._input(images), self.precision == torch.float32
        seen: list[Any] = []
        token = _seen.set(seen)
        with nullcontext() if exact else torch.autocast(pixels.device.type, self.precision):
            output = self.model(pixels, return_dict=True)
            answers = self._answers(output, search.targets is not None)
        _seen.reset(token)

        *stages, arguments = seen
        shapes = [tuple(shape) for shape in arguments["spatial_shapes_list"]]
        tokens = arguments["encoder_hidden_states"].to(self.precision).split([h * w for h, w in shapes], 1)
        maps = [
            level.unflatten(1, shape).permute(0, 3, 1, 2) for level, shape in zip(tokens, shapes, strict=True)
        ]
        shares = Features.shares(images)
        memory = Levels.of(maps, shares)
        queries = output.last_hidden_state.to(self.precision)
        layers = []
        for logits, box in answers:
            box = box.float() if shares is None else box.float() / shares.repeat(1, 2)[:, None]
            layers.append(Queries(queries, box.detach(), logits[..., : self.classes].float(), box))
        features = Features(images, [stage.to(self.precision) for stage in stages] or maps, memory)
        groups = Groups.one_per_image(memory, queries.shape[1], search.targets)
        return Detections(features, [Bucket(groups, layers)])
