"""The small data set of `written`, as each labelling tool would save it."""

import numpy as np
from PIL import Image

from tests.data.written import NAMES, OBJECTS, SIZE, images, write, write_voc


def labelme(name, shapes, **more):
    sides = {"imageHeight": SIZE[1], "imageWidth": SIZE[0]}
    return (
        {"version": "5.5.0", "flags": {}, "shapes": shapes, "imagePath": name, "imageData": None}
        | sides
        | more
    )


def drawn(label, kind, points, group=None, **more):
    return {"label": label, "points": points, "group_id": group, "shape_type": kind, "flags": {}} | more


def write_labelme(folder, objects=OBJECTS):
    images(folder, objects)
    for name, found in objects.items():
        shapes = [drawn(label, "rectangle", [[x1, y0], [x0, y1]]) for label, x0, y0, x1, y1 in found]
        write((folder / name).with_suffix(".json"), labelme(name, shapes))
    return folder


def cvat(body, meta=""):
    start = '<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n<version>1.1</version>\n'
    return f"{start}<meta><task>{meta}</task></meta>\n{body}</annotations>\n"


def cvat_image(name, shapes, id=0, more=""):
    return f'<image id="{id}" name="{name}" width="{SIZE[0]}" height="{SIZE[1]}" {more}>\n{shapes}</image>\n'


def cvat_box(x0, y0, x1, y1, more="", inner=""):
    return f'<box xtl="{x0}" ytl="{y0}" xbr="{x1}" ybr="{y1}" {more}>{inner}</box>\n'


def write_cvat(folder, objects=OBJECTS):
    images(folder / "images", objects)
    body = "".join(
        cvat_image(name, "".join(cvat_box(*box, f'label="{label}"') for label, *box in found), id)
        for id, (name, found) in enumerate(objects.items())
    )
    write(folder / "annotations.xml", cvat(body))
    return folder


def write_cvat_video(folder, objects=OBJECTS):
    images(folder / "images", [f"frame_{frame:06}.PNG" for frame in range(len(objects))])
    placed = [(frame, one) for frame, found in enumerate(objects.values()) for one in found]
    body = "".join(
        f'<track id="{id}" label="{label}">'
        + cvat_box(*box, f'frame="{frame}" outside="0" keyframe="1"')
        + cvat_box(*box, f'frame="{frame + 1}" outside="1" keyframe="1"')
        + "</track>\n"
        for id, (frame, (label, *box)) in enumerate(placed)
    )
    write(folder / "annotations.xml", cvat(body))
    return folder


def write_dota(folder, objects=OBJECTS):
    images(folder / "images", objects)
    for name, found in objects.items():
        lines = [f"{x0} {y0} {x1} {y0} {x1} {y1} {x0} {y1} {label} 0\n" for label, x0, y0, x1, y1 in found]
        write(
            (folder / "labelTxt" / name).with_suffix(".txt"),
            "imagesource:GoogleEarth\ngsd:null\n" + "".join(lines),
        )
    return folder


def turned_xml(label, *numbers):
    tags = "".join(
        f"<{tag}>{n}</{tag}>" for tag, n in zip(("cx", "cy", "w", "h", "angle"), numbers, strict=True)
    )
    return f"<object><type>robndbox</type><name>{label}</name><robndbox>{tags}</robndbox></object>\n"


def write_rolabelimg(folder, objects=OBJECTS):
    write_voc(folder, objects)
    for name, found in objects.items():
        boxes = [
            turned_xml(label, (x0 + x1) / 2, (y0 + y1) / 2, y1 - y0, x1 - x0, np.pi / 2)
            for label, x0, y0, x1, y1 in found
        ]
        write(
            (folder / "Annotations" / name).with_suffix(".xml"),
            f"<annotation>\n{''.join(boxes)}</annotation>",
        )
    return folder


def write_kitti(folder, objects=OBJECTS):
    images(folder / "training/image_2", objects)
    for name, found in objects.items():
        lines = [f"{label} 0.00 0 0 {x0} {y0} {x1} {y1} 0 0 0 0 0 0 0\n" for label, x0, y0, x1, y1 in found]
        write((folder / "training/label_2" / name).with_suffix(".txt"), "".join(lines))
    return folder


def write_mot(folder, objects=OBJECTS):
    images(folder / "img1", [f"{frame + 1:06}.jpg" for frame in range(len(objects))])
    lines = [
        f"{frame},{track},{x0},{y0},{x1 - x0},{y1 - y0},1,{NAMES.index(label) + 1},1.0\n"
        for frame, found in enumerate(objects.values(), 1)
        for track, (label, x0, y0, x1, y1) in enumerate(found, 1)
    ]
    write(folder / "gt/gt.txt", "".join(lines))
    write(folder / "gt/labels.txt", "\n".join(NAMES))
    return folder


def write_box_sheet(folder, objects=OBJECTS):
    images(folder / "images", objects)
    rows = [(name, *one) for name, found in objects.items() for one in found or [("",) * 5]]
    write(
        folder / "boxes.csv",
        "filename,class,xmin,ymin,xmax,ymax\n" + "".join(",".join(map(str, row)) + "\n" for row in rows),
    )
    return folder


def save_mask(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(values, np.uint8)).save(path)


def write_masks(folder, objects=OBJECTS):
    images(folder / "images", objects)
    for name, found in objects.items():
        classes, numbers = np.zeros((2, SIZE[1], SIZE[0]))
        for number, (label, x0, y0, x1, y1) in enumerate(found, 1):
            classes[y0:y1, x0:x1], numbers[y0:y1, x0:x1] = NAMES.index(label) + 1, number
        save_mask((folder / "masks" / name).with_suffix(".png"), classes)
        save_mask((folder / "instances" / name).with_suffix(".png"), numbers)
    write(folder / "classes.txt", "\n".join(["background", *NAMES]))
    return folder


def write_deeplabcut(folder, objects=OBJECTS):
    """Each object is an animal whose nose and tail are its box's corners."""
    images(folder / "labeled-data/clip", objects)
    count = max(map(len, objects.values()))
    rows = [
        ["scorer", "", "", *["me"] * 4 * count],
        ["individuals", "", "", *(f"m{at}" for at in range(count) for _ in range(4))],
        ["bodyparts", "", "", *["nose", "nose", "tail", "tail"] * count],
        ["coords", "", "", *"xyxy" * count],
        *(
            ["labeled-data", "clip", name, *(n for _, *box in found for n in box)]
            for name, found in objects.items()
        ),
    ]
    lines = [",".join(map(str, row + [""] * (len(rows[0]) - len(row)))) + "\n" for row in rows]
    write(folder / "labeled-data/clip/CollectedData_me.csv", "".join(lines))
    return folder


BOX_WRITERS = [
    write_labelme,
    write_cvat,
    write_cvat_video,
    write_dota,
    write_rolabelimg,
    write_kitti,
    write_mot,
    write_box_sheet,
]
TOOL_WRITERS = [*BOX_WRITERS, write_masks, write_deeplabcut]


def column(table, key):
    return [table.columns[key][row] for row in range(len(table.box))]


def names(table):
    return [table.categories[category].name for category in table.category]
