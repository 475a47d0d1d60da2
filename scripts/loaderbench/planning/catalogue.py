"""What is known of each kind of dataset before any of it is fetched."""

from loaderbench.records import Json

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
CLASSIFICATION = {"task": "classification", "samples": None, "seed": 0, "skip_unreadable": False}

KINDS: dict[str, Json] = {
    "random": {
        **CLASSIFICATION,
        "samples": 45_000,
        "size": 256,
        "mean": [0.5] * 3,
        "std": [0.2] * 3,
        "classes": [str(label) for label in range(20)],
    },
    "cifar10": {
        **CLASSIFICATION,
        "size": 32,
        "mean": [0.4914, 0.4822, 0.4465],
        "std": [0.2470, 0.2435, 0.2616],
        "classes": ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"],
    },
    "imagenette": {
        **CLASSIFICATION,
        **IMAGENET,
        "size": 224,
        "classes": [
            *("n01440764", "n02102040", "n02979186", "n03000684", "n03028079"),
            *("n03394916", "n03417042", "n03425413", "n03445777", "n03888257"),
        ],
    },
    "folder": {**CLASSIFICATION, **IMAGENET, "size": 224},
    "coco": {**CLASSIFICATION, **IMAGENET, "task": "detection", "size": 64, "split": "train2017", "path": None},
}

# Sizes are approximate, and serve only to plan disk space and cluster time.
ARCHIVES: dict[str, Json] = {
    "cifar10": {
        "url": "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
        "checksum": "md5:c58f30108f718f92721af3b95e74349a",
        "bytes": 170e6,
        "images": 45_000,
    },
    "imagenette": {
        "url": "https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-320.tgz",
        "checksum": "md5:3df6f0d01a2c9592104656642f5e78a3",
        "bytes": 342e6,
        "images": 9_469,
    },
    "coco train2017": {
        "url": "http://images.cocodataset.org/zips/train2017.zip",
        "checksum": "md5:cced6f7f71b7629ddf16f17bbcfab6b2",
        "bytes": 19.3e9,
        "images": 118_287,
    },
    "coco val2017": {
        "url": "http://images.cocodataset.org/zips/val2017.zip",
        "checksum": "md5:442b8da7639aecaf257c1dceb8ba8c80",
        "bytes": 816e6,
        "images": 5_000,
    },
    "coco annotations": {
        "url": "http://images.cocodataset.org/annotations/annotations_trainval2017.zip",
        "checksum": "md5:f4bbac642086de4f52a3fdda2de5fa2c",
        "bytes": 253e6,
    },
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
