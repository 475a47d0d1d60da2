"""The annotation formats of the layouts `coco` and `yolo`."""
