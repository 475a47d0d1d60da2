"""The official downloads."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Archive:
    url: str
    checksum: str
    bytes: float
    images: int = 0
    local: str | None = None  # a user's own copy


# Sizes are approximate, and serve only to plan disk space and cluster time.
ARCHIVES = {
    "cifar10": Archive(
        url="https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
        checksum="md5:c58f30108f718f92721af3b95e74349a",
        bytes=170e6,
        images=45_000,
    ),
    "imagenette": Archive(
        url="https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-320.tgz",
        checksum="md5:3df6f0d01a2c9592104656642f5e78a3",
        bytes=342e6,
        images=9_469,
    ),
    "coco train2017": Archive(
        url="http://images.cocodataset.org/zips/train2017.zip",
        checksum="md5:cced6f7f71b7629ddf16f17bbcfab6b2",
        bytes=19.3e9,
        images=118_287,
    ),
    "coco val2017": Archive(
        url="http://images.cocodataset.org/zips/val2017.zip",
        checksum="md5:442b8da7639aecaf257c1dceb8ba8c80",
        bytes=816e6,
        images=5_000,
    ),
    "coco annotations": Archive(
        url="http://images.cocodataset.org/annotations/annotations_trainval2017.zip",
        checksum="md5:f4bbac642086de4f52a3fdda2de5fa2c",
        bytes=253e6,
    ),
}

COCO_CLASSES = (  # noqa: SIM905
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,stop sign,"
    "parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,backpack,umbrella,handbag,"
    "tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,"
    "tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,"
    "hot dog,pizza,donut,cake,chair,couch,potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,"
    "keyboard,cell phone,microwave,oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,"
    "hair drier,toothbrush"
).split(",")
