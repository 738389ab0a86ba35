"""The built-in annotation formats, registered as any plugin's would be."""

from obj2seq.data.readers.coco import CocoReader
from obj2seq.data.readers.csv_files import CsvReader
from obj2seq.data.readers.cvat import CvatReader
from obj2seq.data.readers.deeplabcut import DeepLabCutReader
from obj2seq.data.readers.dota import DotaReader
from obj2seq.data.readers.folders import FoldersReader
from obj2seq.data.readers.kitti import KittiReader
from obj2seq.data.readers.labelme import LabelmeReader
from obj2seq.data.readers.mask_folders import MaskFoldersReader
from obj2seq.data.readers.mot import MotReader
from obj2seq.data.readers.voc import VocReader
from obj2seq.data.readers.yolo import YoloReader
from obj2seq.tasks import Reader, hookimpl


@hookimpl
def obj2seq_readers() -> list[Reader]:
    # A tool's own files often lie beside what was converted from them, so their readers are fallbacks.
    return [
        *(CocoReader(), VocReader(), YoloReader()),
        *(LabelmeReader(), CvatReader(), DotaReader(), KittiReader(), MotReader(), DeepLabCutReader()),
        *(CsvReader(), FoldersReader(), MaskFoldersReader()),
    ]
