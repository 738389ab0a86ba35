"""Give pose to a tiny detector of each transformers family, on the drawn scenes.

    python benchmarks/families.py runs/families

Each detector is first trained by its own loss in transformers, then imported, and learns pose while frozen.
`nano`, which learns all tasks at once, is the yardstick. Run it again to continue where it stopped.
"""

import argparse
import json
from pathlib import Path

import torch
import transformers

import obj2seq
from obj2seq.checkpoints import presets
from obj2seq.core.encoder.backbone import IMAGENET_MEAN, IMAGENET_STD, normalise
from obj2seq.data.augment import Augment
from obj2seq.data.dataset import open_dataset
from obj2seq.data.images import read_image
from obj2seq.data.samples import TrainingData
from obj2seq.engine.allocator import keep_freed_memory
from obj2seq.tasks import geometry
from obj2seq.tasks.registry import Registry
from obj2seq.tasks.resize import Resize
from obj2seq.tasks.resolve import resolve
from obj2seq.training.muon import suits_muon
from obj2seq.training.optimizer import MuonAdamW

SIDE, BATCH = 128, 16

_DECODER = {"d_model": 64, "decoder_layers": 2, "decoder_ffn_dim": 128, "num_queries": 30}
_HYBRID = _DECODER | {
    "encoder_hidden_dim": 64,
    "encoder_in_channels": [64, 96, 128],
    "encoder_ffn_dim": 128,
    "encoder_attention_heads": 4,
    "hidden_expansion": 0.5,
    "decoder_in_channels": [64, 64, 64],
    "decoder_attention_heads": 4,
    "num_denoising": 20,
    "freeze_backbone_batch_norms": False,
}
_STAGES = {"depths": [1, 1, 1, 1], "hidden_sizes": [32, 64, 96, 128], "out_indices": [2, 3, 4]}
_RESNET = _STAGES | {"model_type": "rt_detr_resnet", "layer_type": "basic", "embedding_size": 32}
_HGNET = _STAGES | {
    "model_type": "hgnet_v2",
    "stem_channels": [3, 16, 16],
    "stage_in_channels": [16, 32, 64, 96],
    "stage_mid_channels": [16, 24, 32, 48],
    "stage_out_channels": [32, 64, 96, 128],
    "stage_num_blocks": [1, 1, 1, 1],
    "stage_numb_of_layers": [2, 2, 2, 2],
}
_PLAIN = _DECODER | {
    "decoder_self_attention_heads": 4,
    "decoder_cross_attention_heads": 4,
    "c2f_num_blocks": 1,
    "group_detr": 2,
    "dropout": 0.0,
}
_VIT = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "mlp_ratio": 2,
    "image_size": SIDE,
    "patch_size": 8,
    "out_indices": [1, 2],
}
_FINE = {"backbone_config": _HGNET, "depth_mult": 0.34, "tie_word_embeddings": False}
TINY = {
    "rt_detr": _HYBRID | {"backbone_config": _RESNET},
    "rt_detr_v2": _HYBRID | {"backbone_config": _RESNET},
    "d_fine": _HYBRID | _FINE,
    "deimv2": _HYBRID | _FINE,
    "lw_detr": _PLAIN
    | {
        "backbone_config": _VIT
        | {"model_type": "lw_detr_vit", "num_windows": 4, "window_block_indices": [0]},
        "projector_scale_factors": [1.0],
    },
    "rf_detr": _PLAIN | {"backbone_config": _VIT | {"model_type": "rf_detr_dinov2", "num_windows": 2}},
}


def tiny_model(family, names):
    settings = json.loads(json.dumps(TINY[family]))  # transformers changes what it is given.
    config = transformers.AutoConfig.for_model(family, id2label=dict(enumerate(names)), **settings)
    return transformers.AutoModelForObjectDetection.from_config(config)


def processor(family):
    name = {"lw_detr": "DeformableDetr", "rf_detr": "RfDetr"}.get(family, "RTDetr")
    return getattr(transformers, f"{name}ImageProcessor")(size={"height": SIDE, "width": SIDE})


def pretrain(family, folder, steps):
    """Train a detector with transformers' own loss, and with Muon, which gets there sooner."""
    registry = Registry()
    table = open_dataset("scenes", registry).splits["train"]
    schema = resolve([registry.spec("detection")], [table], registry)
    augment = Augment(**presets.read("nano")["augment"])
    data = TrainingData([table], [1], schema, Resize(size=SIDE, aspect=1), augment, 0)
    torch.manual_seed(0)
    model, prepares = tiny_model(family, schema.names).train(), processor(family)
    mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD] if prepares.do_normalize else [[0] * 3, [1] * 3])[
        ..., None, None
    ]
    matrices = [parameter for parameter in model.parameters() if suits_muon(parameter)]
    others = [parameter for parameter in model.parameters() if not suits_muon(parameter)]
    groups = [
        {"params": matrices, "muon": True, "weight_decay": 0.05},
        {"params": others, "weight_decay": 0.01},
    ]
    optimiser = MuonAdamW(groups, 6e-3, precision="fp32")
    schedule = transformers.get_linear_schedule_with_warmup(optimiser, steps // 20, steps)
    for step in range(steps):
        batch = data.batch(range(step * BATCH, (step + 1) * BATCH), False)
        of_image = (batch.targets.objects[batch.targets.image == image] for image in range(BATCH))
        labels = [
            {"class_labels": own.classes, "boxes": geometry.to_centred(own.box) / SIDE} for own in of_image
        ]
        model(normalise(batch.images, mean, std, torch.float32).contiguous(), labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        schedule.step()
        model.zero_grad()
    model.save_pretrained(folder)
    prepares.save_pretrained(folder)


def difference(family, folder, data):
    """The most that a score, or a side as a share of the image, differs from transformers' on 20 images."""
    theirs, prepares = transformers.AutoModelForObjectDetection.from_pretrained(folder), processor(family)
    ours, table, worst = obj2seq.load(folder, "cpu", "fp32"), open_dataset(data, Registry()).splits["val"], 0
    for image in (read_image(table.paths[index]) for index in range(20)):
        with torch.no_grad():
            output = theirs(**prepares(image, return_tensors="pt"))
        (wanted,) = prepares.post_process_object_detection(output, 0.05, [(SIDE, SIDE)])
        found = ours.predict(image, threshold=0, top=300).objects
        rows = (
            torch.column_stack([score, box.clamp(0, SIDE) / SIDE, classes])
            for score, box, classes in (
                (wanted["scores"], wanted["boxes"], wanted["labels"]),
                (found.score, found.box, found.classes),
            )
        )
        worst = max([worst, *torch.cdist(*rows, p=torch.inf).amin(1).tolist()])
    return worst


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=750, help="of each detector's own training")
    parser.add_argument("--epochs", type=int, default=8, help="of learning pose")
    parser.add_argument("--data", default="scenes", help="to learn pose on and to score")
    parser.add_argument("--only", nargs="+", choices=[*TINY, "nano"], default=[*TINY, "nano"])
    arguments = parser.parse_args()

    keep_freed_memory()
    lines = [
        "| Model | Difference | Box AP as imported | Afterwards | Keypoint AP |",
        "|---|--:|--:|--:|--:|",
    ]
    for family in arguments.only:
        model, before, settings = family, "|", {"train.validation_share": 0}
        if family in TINY:
            model = arguments.out / f"{family}-original"
            if not (model / "preprocessor_config.json").is_file():
                # A ViT from scratch needs more steps, and they are quicker.
                pretrain(family, model, arguments.steps * (3 if "group_detr" in TINY[family] else 1))
            imported = obj2seq.evaluate(model, arguments.data, tasks="detection")["detection"]["AP"]
            before = f"{difference(family, model, arguments.data):.0e} | {imported:.1f}"
            nano = presets.read("nano")
            settings |= {
                "augment": nano["augment"],
                "train.lr": nano["train"]["lr"],
                "train.batch_size": BATCH,
            }
        # Half of them take nano as long: it trains all its weights, and on the images without a figure too.
        epochs = arguments.epochs if family in TINY else max(arguments.epochs // 2, 1)
        after = obj2seq.train(arguments.data, arguments.out / family, model, epochs=epochs, settings=settings)
        lines.append(f"| {family} | {before} | {after['detection']['AP']:.1f} | {after['pose']['AP']:.1f} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
